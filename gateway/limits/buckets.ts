import { LRUCache } from "lru-cache";
import type { Numbers } from "./commons.ts";

/**
 * A draw on one bucket, in time: a bucket is the moment at which it will be full again, and a draw
 * moves that by what it takes to refill. A negative draw gives back.
 */
export interface Draw {
  readonly bucket: string;
  readonly costMs: number;
  readonly burstMs: number;
}

/** Makes all of the draws or none, and says how long until they would fit: 0 if they were made. */
export type DrawAll<Answer> = (draws: readonly Draw[], mayOverdraw: boolean) => Answer;

export const MAX_BUCKETS = 200_000;

/** Buckets that this gateway keeps by itself. */
export class LocalBuckets {
  readonly #fullAtMs: Numbers;

  constructor(fullAtMs?: Numbers) {
    this.#fullAtMs =
      fullAtMs ?? new LRUCache<string, number>({ maxSize: MAX_BUCKETS, sizeCalculation: () => 1 });
  }

  draw(draws: readonly Draw[], mayOverdraw: boolean, nowMs: number): number {
    const owedMs = ({ bucket, costMs }: Draw): number =>
      Math.max(0, (this.#fullAtMs.get(bucket) ?? 0) - nowMs) + costMs;
    const waitMs = Math.max(0, ...draws.map((draw) => owedMs(draw) - draw.burstMs));
    if (waitMs > 0 && !mayOverdraw) return waitMs;
    for (const draw of draws) this.#fullAtMs.set(draw.bucket, nowMs + owedMs(draw));
    return 0;
  }
}
