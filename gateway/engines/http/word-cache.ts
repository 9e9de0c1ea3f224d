import { freshLetters } from "../../../proto/support/filler-text.ts";
import { seededRandom } from "../../../proto/support/seeded-random.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { Adapter } from "./adapter.ts";
import { jsonBytes } from "./request-body.ts";

/**
 * A cache holds 10,000 words. vLLM has two copies of its tokenizer for each rank, and requests spread
 * over them unevenly, so this is enough for four.
 */
const WORD_COUNT = 40_000;
const WORD_LETTERS = 5;
const MAX_WORDS_PER_REQUEST = 2000;
/** A word takes three or four, and the route refuses more than the model's context. */
const MAX_TOKENS_PER_WORD = 5;

/**
 * Hugging Face's tokenizer keeps the first words that it splits for ever, and splits those faster. No
 * setting turns that off, but once it is full of our words it takes in none of a caller's.
 */
export async function fillWordCache(
  { client, dialect, entry }: Adapter,
  contextTokens: number | undefined,
  signal: Signal,
): Promise<void> {
  // llama.cpp has a tokenizer of its own, which remembers nothing.
  if (dialect.rendersText) return;
  const fittingWords = Math.ceil((contextTokens ?? Infinity) / MAX_TOKENS_PER_WORD);
  const length = Math.min(fittingWords, MAX_WORDS_PER_REQUEST);
  const random = seededRandom(1 + (client.rank ?? 0));
  // Each has a connection of its own, since the server may have several processes.
  const read = { path: dialect.tokenizePath, keptBytes: 0, closesConnection: true };
  for (let sent = 0; sent < WORD_COUNT; sent += length) {
    const prompt = Array.from({ length }, () => freshLetters(WORD_LETTERS, random)).join(" ");
    const body = jsonBytes({ model: entry.upstreamModel, prompt });
    const timeoutMs = entry.probeTimeoutMs;
    if ((await client.readUnlessRefused({ ...read, body, timeoutMs }, signal)) === undefined)
      return;
  }
}
