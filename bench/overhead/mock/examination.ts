import { commonLength } from "../../../kvcache/prefix-cache.ts";
import { streamedReply } from "./reply.ts";

const MAX_CACHED_PROMPTS = 64;

interface Body {
  readonly prompt?: string;
  readonly messages?: readonly { readonly role: string; readonly content: unknown }[];
  readonly cache_salt?: string;
  readonly tokens?: readonly number[];
}

/**
 * Answers the gateway's canaries, probes and warm-ups as vLLM would, with a chat template and a
 * salted prefix cache in which a token is a byte.
 */
export class Examination {
  readonly #cache: { readonly salt: string | undefined; readonly tokens: number[] }[] = [];

  /** The reply's body, or nothing if there is no such route. */
  answer(path: string, text: string): string | undefined {
    const body: Body = text === "" ? {} : JSON.parse(text);
    switch (path) {
      case "/health":
        return "{}";
      case "/version":
        return JSON.stringify({ version: "0.35.0" });
      case "/tokenize":
        return JSON.stringify({ tokens: tokensOf(body) });
      case "/detokenize":
        return JSON.stringify({ prompt: Buffer.from(body.tokens ?? []).toString() });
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

function tokensOf({ prompt, messages = [] }: Body): number[] {
  const turns = messages.map(({ role, content }) => {
    const text = typeof content === "string" ? content : JSON.stringify(content);
    return `<|im_start|>${role}\n${text}<|im_end|>\n`;
  });
  return [...Buffer.from(prompt ?? `${turns.join("")}<|im_start|>assistant\n`)];
}
