import { freshLetters } from "../../../proto/support/filler-text.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { Adapter } from "./adapter.ts";
import { jsonBytes } from "./request-body.ts";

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
  const hasPool = entry.engine === "vllm" && entry.task === "generate";
  let wordsLeft = WORDS_PER_CACHE * (hasPool ? VLLM_CACHES : OTHER_CACHES);

  const send = async (): Promise<void> => {
    wordsLeft -= length;
    const prompt = Array.from({ length }, () => freshLetters(WORD_LETTERS)).join(" ");
    const read = {
      path: dialect.tokenizePath,
      body: jsonBytes({ model: entry.upstreamModel, prompt }),
      keptBytes: 0,
      // The server may have several processes, and each connection reaches one.
      closesConnection: true,
      timeoutMs: entry.probeTimeoutMs,
    };
    if ((await client.readUnlessRefused(read, signal)) === undefined) wordsLeft = 0;
  };
  await send();
  while (wordsLeft > 0) await Promise.all(Array.from({ length: REQUESTS_AT_ONCE }, send));
}
