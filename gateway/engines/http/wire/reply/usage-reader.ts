import { z } from "zod";
import { parseJson } from "../../../../../proto/support/json.ts";
import type { Usage } from "../../../../core/events.ts";

const count = z.int().nonnegative();

/** The fields of a chunk that count tokens. */
export const countsSchema = z.object({
  usage: z
    .object({
      prompt_tokens: count,
      completion_tokens: count.nullish(),
      prompt_tokens_details: z.object({ cached_tokens: count.nullish() }).nullish(),
      completion_tokens_details: z.object({ reasoning_tokens: count.nullish() }).nullish(),
      // Where SGLang puts it.
      reasoning_tokens: count.nullish(),
    })
    .nullish(),
  // llama.cpp's own counts. Its `prompt_n` leaves out what was cached.
  timings: z
    .object({ cache_n: count, prompt_n: count, predicted_n: count })
    .optional()
    .catch(undefined),
});

type Counts = z.output<typeof countsSchema>;

/** Keeps the latest counts in one reply's chunks, wherever the engine puts them. */
export class UsageReader {
  #usage: Usage | undefined;
  #unread: string | undefined;

  get latest(): Usage | undefined {
    if (this.#unread !== undefined) {
      const counts = countsSchema.safeParse(parseJson(this.#unread)).data;
      this.#unread = undefined;
      if (counts) this.read(counts);
    }
    return this.#usage;
  }

  /** For a chunk whose counts the next one will outdate. It is parsed only if they are asked for. */
  keep(data: string): void {
    this.#unread = data;
  }

  read({ usage, timings }: Counts): void {
    const promptTokens = usage?.prompt_tokens ?? (timings && timings.cache_n + timings.prompt_n);
    if (promptTokens === undefined) return;
    const cachedTokens = usage?.prompt_tokens_details?.cached_tokens ?? timings?.cache_n;
    const reasoningTokens =
      usage?.completion_tokens_details?.reasoning_tokens ?? usage?.reasoning_tokens;
    this.#unread = undefined;
    this.#usage = {
      promptTokens,
      outputTokens: usage?.completion_tokens ?? timings?.predicted_n ?? 0,
      cachedTokens: cachedTokens ?? this.#usage?.cachedTokens,
      reasoningTokens: reasoningTokens ?? undefined,
    };
  }
}
