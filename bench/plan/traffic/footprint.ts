/** Pauses are told apart to 9%. */
const BUCKETS_PER_DOUBLING = 8;

/** The distinct tokens that are used in a stretch of time, on average, whatever its length. */
export class Footprint {
  readonly #tokensByPause = new Map<number, number>();
  readonly #known = new Map<number, number>();
  readonly #durationMs: number;

  constructor(durationMs: number) {
    this.#durationMs = durationMs;
  }

  /** `pauseMs` is from `roundedPause`, and is infinite for a segment's first use. */
  add(tokens: number, pauseMs: number): void {
    this.#tokensByPause.set(pauseMs, (this.#tokensByPause.get(pauseMs) ?? 0) + tokens);
  }

  /** A use is its segment's first in the stretches that begin during the pause before it. */
  tokensIn(stretchMs: number): number {
    let tokens = this.#known.get(stretchMs);
    if (tokens !== undefined) return tokens;
    tokens = 0;
    for (const [pauseMs, count] of this.#tokensByPause)
      tokens += (count * Math.min(pauseMs, stretchMs, this.#durationMs)) / (this.#durationMs || 1);
    this.#known.set(stretchMs, tokens);
    return tokens;
  }
}

export function roundedPause(pauseMs: number): number {
  return 2 ** (Math.round(BUCKETS_PER_DOUBLING * Math.log2(pauseMs)) / BUCKETS_PER_DOUBLING);
}
