import { randomInt } from "node:crypto";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import type { ChatEndpoint } from "../chat-endpoint.ts";

/** These all cost the same number of tokens, so a prompt of any length can be made from them. */
const FILLERS = [" a", " b", " c", " d", " e", " f", " g", " h"];

/** One generation, by any server. */
export interface Timing {
  readonly firstTokenMs: number;
  readonly lastByteMs: number;
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly outputTokens: number;
}

export type Ask = (text: string, outputTokens: number) => Promise<Timing>;
export type MakeText = (promptTokens: number) => string;

/** A greedy reply of exactly this length. */
export function requestFor(text: string, outputTokens: number): object {
  return {
    messages: [{ role: "user", content: text }],
    max_tokens: outputTokens,
    temperature: 0,
    ignore_eos: true,
    // A salt for each text, so that a miss does not even reuse the template's opening.
    cache_salt: sha256Hex(text),
  };
}

export function askOf(endpoint: ChatEndpoint, key: string, fields: object = {}): Ask {
  return async (text, count) => {
    const reply = await endpoint.ask(key, { ...requestFor(text, count), ...fields });
    const { promptTokens = 0, cachedTokens = 0, outputTokens = 0 } = reply;
    return { ...reply, promptTokens, cachedTokens, outputTokens };
  };
}

/** Learns the template's overhead and a filler's cost from two replies, which also warms up. */
export async function textMaker(ask: Ask): Promise<MakeText> {
  const fill = (count: number): string =>
    Array.from({ length: count }, () => FILLERS[randomInt(FILLERS.length)]).join("");
  const small = await ask(fill(8), 2);
  const large = await ask(fill(40), 2);
  const fillerTokens = (large.promptTokens - small.promptTokens) / 32;
  const overheadTokens = small.promptTokens - 8 * fillerTokens;
  return (promptTokens) => fill(Math.round((promptTokens - overheadTokens) / fillerTokens));
}

/** Output tokens a second, from sending all the requests at once until the last has ended. */
export async function rateTogether(requests: readonly (() => Promise<Timing>)[]): Promise<number> {
  const startedMs = performance.now();
  const replies = await Promise.all(requests.map((request) => request()));
  const tokenCount = replies.reduce((sum, { outputTokens }) => sum + outputTokens, 0);
  return (1000 * tokenCount) / (performance.now() - startedMs);
}
