import { freshLetters } from "../../../../../proto/support/filler-text.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import { IdCounter } from "../request/id-counter.ts";
import { jsonBytes } from "../request/request-body.ts";

/** A cache holds 10,000 words. Requests spread over the caches unevenly, so each gets twice that. */
const WORDS_PER_CACHE = 20_000;
/** vLLM has one for each pair of its four threads and five copies of the tokenizer, on each rank. */
const VLLM_CACHES = 20;
const OTHER_CACHES = 2;
/** vLLM starts its threads only when requests overlap. */
const REQUESTS_AT_ONCE = 8;
const WORD_LETTERS = 5;
const MAX_WORDS_PER_REQUEST = 1000;
/** A word takes three or four, and the route refuses more than the model's context. */
const MAX_TOKENS_PER_WORD = 5;

export const UNFILLED_WORDS = {
  problem: "It has no route that tokenizes, so its tokenizer may remember callers' rare words.",
  fix: "If it is vLLM or SGLang, let the gateway reach that route.",
};

/**
 * Hugging Face's tokenizer keeps the first words that it splits for ever, and splits those faster. No
 * setting turns that off, but once it is full of our words it takes in none of a caller's. Resolves
 * with false if the server has no route that tokenizes, and rejects on any other failure.
 */
export async function fillWordCache(
  { client, dialect, entry, usableTokens }: Adapter,
  signal: Signal,
): Promise<boolean> {
  // llama.cpp has a tokenizer of its own, which remembers nothing.
  if (dialect.rendersText) return true;
  const fittingWords = Math.ceil(usableTokens / MAX_TOKENS_PER_WORD);
  const length = Math.min(fittingWords, MAX_WORDS_PER_REQUEST);
  const hasPool = entry.engine === "vllm" && entry.task === "generate" && !client.isRustFrontend;
  let wordsLeft = WORDS_PER_CACHE * (hasPool ? VLLM_CACHES : OTHER_CACHES);

  /** Resolves with the tokens for each character. */
  const send = async (): Promise<number> => {
    wordsLeft -= length;
    const prompt = Array.from({ length }, () => freshLetters(WORD_LETTERS)).join(" ");
    const ids = new IdCounter();
    const read = {
      path: dialect.tokenizePath,
      body: jsonBytes({ model: entry.upstreamModel, prompt }),
      keptBytes: 0,
      onChunk: ids.read,
      // The server may have several processes, and each connection reaches one.
      closesConnection: true,
      timeoutMs: entry.probeTimeoutMs,
    };
    await client.read(read, signal);
    return ids.count / prompt.length;
  };

  try {
    // A tokenizer that merges no letters has nothing to remember.
    if ((await send()) >= 1) return true;
  } catch (error) {
    // Nothing is known of what routes a server of another kind has, or how it says so.
    const isRefused = error instanceof StatusError && error.isRefusal;
    if (isRefused && (error.isMissingRoute || entry.engine === "openai")) return false;
    throw error;
  }
  while (wordsLeft > 0) await Promise.all(Array.from({ length: REQUESTS_AT_ONCE }, send));
  return true;
}
