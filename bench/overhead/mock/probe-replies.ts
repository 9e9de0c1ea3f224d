import { commonLength } from "../../../kvcache/prefix-cache.ts";
import type { MockPlugin, Terms } from "./plugin.ts";
import { type Prompt, tokensOf } from "./prompt.ts";
import { streamedReply, wholeReply } from "./reply.ts";
import { MODEL } from "./settings.ts";

const MAX_CACHED_PROMPTS = 64;
const PLUGIN_ROUTES = "/v1/kvfence/";

interface Body extends Prompt {
  readonly cache_salt?: string;
  readonly stream?: boolean;
  readonly vllm_xargs?: { readonly kvfence: string };
  /** Of a purge. */
  readonly tags?: readonly string[];
}

interface Cached {
  readonly salt: string | undefined;
  readonly tokens: number[];
  readonly purgeTags?: readonly string[];
}

/** Answers the gateway's checks, probes and warm-ups as vLLM would, with a salted prefix cache. */
export class ProbeReplies {
  readonly #plugin: MockPlugin | undefined;
  #cache: Cached[] = [];

  constructor(plugin?: MockPlugin) {
    this.#plugin = plugin;
  }

  /** The reply's body, or nothing if there is no such route. */
  answer(path: string, text: string): string | undefined {
    const body: Body = text === "" ? {} : JSON.parse(text);
    if (path.startsWith(PLUGIN_ROUTES)) {
      const reply = this.#plugin?.answer(path.slice(PLUGIN_ROUTES.length), () => this.#purge(body));
      return reply && JSON.stringify(reply);
    }
    switch (path) {
      case "/health":
        return "{}";
      case "/version":
        return JSON.stringify({ version: "0.35.0" });
      case "/v1/models":
        return JSON.stringify({ object: "list", data: [{ id: MODEL, owned_by: "vllm" }] });
      case "/tokenize": {
        const tokens = tokensOf(body);
        return JSON.stringify({ count: tokens.length, tokens });
      }
      case "/v1/completions":
      case "/v1/chat/completions":
        return this.#generate(body);
      default:
        return undefined;
    }
  }

  #generate(body: Body): string {
    const { cache_salt: salt } = body;
    const tokens = tokensOf(body);
    const terms: Terms = JSON.parse(body.vllm_xargs?.kvfence ?? "{}");
    const own = this.#cache.filter((entry) => entry.salt === salt).map((entry) => entry.tokens);
    const readable = [...own, ...(this.#plugin?.readableWith(terms) ?? [])];
    this.#plugin?.pin(terms, tokens);
    this.#cache.push({ salt, tokens, purgeTags: terms.owner?.purgeTags });
    if (this.#cache.length > MAX_CACHED_PROMPTS) this.#cache.shift();

    const cachedTokens = Math.max(0, ...readable.map((each) => commonLength(each, tokens)));
    const counts = { promptTokens: tokens.length, cachedTokens, replyTokens: 1 };
    return body.stream ? streamedReply(counts).join("") : wholeReply(counts);
  }

  #purge({ tags = [] }: Body): number {
    const before = this.#cache;
    this.#cache = before.filter(({ purgeTags }) => !purgeTags?.some((tag) => tags.includes(tag)));
    return before.length - this.#cache.length;
  }
}
