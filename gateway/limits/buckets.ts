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

/** Makes all of the draws or none. Either way, it gives the time that each bucket owes with its draw. */
export type DrawAll<Answer> = (draws: readonly Draw[], mayOverdraw: boolean) => Answer;

/** How long until the draws would fit: 0 if they were made. */
export function waitMsOf(draws: readonly Draw[], owedMs: readonly number[]): number {
  return Math.max(0, ...draws.map(({ burstMs }, index) => (owedMs[index] ?? 0) - burstMs));
}

export const MAX_BUCKETS = 200_000;

/** Buckets that this gateway keeps by itself. */
export class LocalBuckets {
  readonly #fullAtMs: Numbers;

  constructor(fullAtMs?: Numbers) {
    this.#fullAtMs =
      fullAtMs ?? new LRUCache<string, number>({ maxSize: MAX_BUCKETS, sizeCalculation: () => 1 });
  }

  draw(draws: readonly Draw[], mayOverdraw: boolean, nowMs: number): number[] {
    const owedMs = ({ bucket, costMs }: Draw): number =>
      Math.max(0, (this.#fullAtMs.get(bucket) ?? 0) - nowMs) + costMs;
    const owed = draws.map(owedMs);
    if (waitMsOf(draws, owed) > 0 && !mayOverdraw) return owed;
    for (const draw of draws) this.#fullAtMs.set(draw.bucket, nowMs + owedMs(draw));
    return owed;
  }
}
