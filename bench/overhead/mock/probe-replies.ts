import { commonLength } from "../../../kvcache/prefix-cache.ts";
import { type Prompt, tokensOf } from "./prompt.ts";
import { streamedReply } from "./reply.ts";

const MAX_CACHED_PROMPTS = 64;

interface Body extends Prompt {
  readonly cache_salt?: string;
}

/** Answers the gateway's checks, probes and warm-ups as vLLM would, with a salted prefix cache. */
export class ProbeReplies {
  readonly #cache: { readonly salt: string | undefined; readonly tokens: number[] }[] = [];

  /** The reply's body, or nothing if there is no such route. */
  answer(path: string, text: string): string | undefined {
    const body: Body = text === "" ? {} : JSON.parse(text);
    switch (path) {
      case "/health":
        return "{}";
      case "/version":
        return JSON.stringify({ version: "0.35.0" });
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
    const tokens = tokensOf(body);
    const matches = this.#cache
      .filter(({ salt }) => salt === body.cache_salt)
      .map((entry) => commonLength(entry.tokens, tokens));
    this.#cache.push({ salt: body.cache_salt, tokens });
    if (this.#cache.length > MAX_CACHED_PROMPTS) this.#cache.shift();

    const cachedTokens = Math.max(0, ...matches);
    return streamedReply({ promptTokens: tokens.length, cachedTokens, replyTokens: 1 }).join("");
  }
}
