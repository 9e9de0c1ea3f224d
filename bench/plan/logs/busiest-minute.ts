export const MINUTE_MS = 60_000;

/** Takes arrivals in time order. Each minute starts with the first arrival after the last one. */
export class BusiestMinute {
  requestCount = 0;
  #startMs = Number.NEGATIVE_INFINITY;
  #currentCount = 0;

  add(atMs: number): void {
    if (atMs - this.#startMs >= MINUTE_MS) {
      this.#startMs = atMs;
      this.#currentCount = 0;
    }
    this.#currentCount++;
    this.requestCount = Math.max(this.requestCount, this.#currentCount);
  }
}
