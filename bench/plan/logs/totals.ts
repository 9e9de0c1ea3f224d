import { formatNumber } from "../../../proto/report/numbers.ts";
import type { Log, LoggedRequest } from "./log.ts";
import { MINUTE_MS, Peaks } from "./peaks.ts";

type Summary = Pick<
  Log,
  | "requestCount"
  | "segmentCount"
  | "promptTokens"
  | "outputTokens"
  | "durationSeconds"
  | "peakRequestsPerSecond"
  | "peakWarning"
>;

/** Sums a log's requests, which it takes in time order. */
export class LogTotals {
  readonly #sums = { requestCount: 0, segmentCount: 0, promptTokens: 0, outputTokens: 0 };
  #firstMs: number | undefined;
  #durationMs = 0;
  /** The least time between two requests that did not come at once. */
  #stepMs = Number.POSITIVE_INFINITY;
  readonly #peaks = new Peaks();

  add({ atMs, ids, promptTokens, outputTokens }: LoggedRequest): void {
    this.#sums.requestCount++;
    this.#sums.segmentCount += ids.length;
    this.#sums.promptTokens += promptTokens;
    this.#sums.outputTokens += outputTokens;
    this.#firstMs ??= atMs;
    const sinceFirstMs = atMs - this.#firstMs;
    if (sinceFirstMs > this.#durationMs)
      this.#stepMs = Math.min(this.#stepMs, sinceFirstMs - this.#durationMs);
    this.#durationMs = sinceFirstMs;
    this.#peaks.add(atMs);
  }

  summary(): Summary {
    const meanPerMs = this.#sums.requestCount / this.#durationMs;
    const peakPerMs = Math.max(meanPerMs, this.#peaks.busiestMinuteCount / MINUTE_MS);
    return {
      ...this.#sums,
      durationSeconds: this.#durationMs / 1000,
      peakRequestsPerSecond: this.#durationMs > 0 ? 1000 * peakPerMs : undefined,
      peakWarning: this.#peakWarning(),
    };
  }

  #peakWarning(): string | undefined {
    if (this.#durationMs === 0) return undefined;
    if (this.#durationMs < MINUTE_MS)
      return "The log covers less than a minute, so it shows no peak. Give a longer one, or --requests-per-second and --peak-factor.";
    if (this.#stepMs > MINUTE_MS && this.#peaks.busiestMinuteCount > 1)
      return `The log's times look rounded to ${formatNumber(this.#stepMs / 1000)} s, which makes its busiest minute too busy. Give --peak-factor.`;
    return undefined;
  }
}
