import type { Log, LoggedRequest } from "./log.ts";

const PEAK_WINDOW_MS = 60_000;

type Summary = Pick<
  Log,
  | "requestCount"
  | "segmentCount"
  | "promptTokens"
  | "outputTokens"
  | "durationSeconds"
  | "peakRequestsPerSecond"
>;

/** Sums a log's requests, which it takes in time order. */
export class LogTotals {
  readonly #sums = { requestCount: 0, segmentCount: 0, promptTokens: 0, outputTokens: 0 };
  #firstMs: number | undefined;
  #durationMs = 0;
  #windowStartMs = Number.NEGATIVE_INFINITY;
  #windowCount = 0;
  #peakCount = 0;

  add({ atMs, ids, promptTokens, outputTokens }: LoggedRequest): void {
    this.#sums.requestCount++;
    this.#sums.segmentCount += ids.length;
    this.#sums.promptTokens += promptTokens;
    this.#sums.outputTokens += outputTokens;
    this.#firstMs ??= atMs;
    this.#durationMs = atMs - this.#firstMs;
    if (atMs - this.#windowStartMs >= PEAK_WINDOW_MS) {
      this.#windowStartMs = atMs;
      this.#windowCount = 0;
    }
    this.#peakCount = Math.max(this.#peakCount, ++this.#windowCount);
  }

  summary(): Summary {
    const meanPerMs = this.#sums.requestCount / this.#durationMs;
    const peakPerMs = Math.max(meanPerMs, this.#peakCount / PEAK_WINDOW_MS);
    return {
      ...this.#sums,
      durationSeconds: this.#durationMs / 1000,
      peakRequestsPerSecond: this.#durationMs > 0 ? 1000 * peakPerMs : undefined,
    };
  }
}
