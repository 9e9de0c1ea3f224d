import { runningTotals, type Tally } from "./tally.ts";

export interface KsResult {
  /** The largest gap between the two distribution functions. */
  readonly ksDistance: number;
  readonly ksP: number;
  /** Against the alternative that hits are lower. */
  readonly ksPOneSided: number;
}

/** Exact two-sample p-values. With ties they are conservative. */
export function kolmogorovSmirnov(sample: Tally): KsResult {
  const { hitCount, missCount } = sample;
  // Gaps are in units of 1 / (hitCount × missCount), so that they compare exactly.
  let [above, below] = [0, 0];
  for (const { hits, misses } of runningTotals(sample)) {
    above = Math.max(above, hits * missCount - misses * hitCount);
    below = Math.max(below, misses * hitCount - hits * missCount);
  }
  const gap = Math.max(above, below);
  return {
    ksDistance: gap / (hitCount * missCount),
    ksP: chanceOfGap(gap, hitCount, missCount, true),
    ksPOneSided: chanceOfGap(above, hitCount, missCount, false),
  };
}

function chanceOfGap(
  gap: number,
  hitCount: number,
  missCount: number,
  isTwoSided: boolean,
): number {
  if (gap === 0) return 1;
  const chance =
    hitCount === missCount
      ? byReflection(gap / hitCount, hitCount, isTwoSided)
      : byWalking(gap, hitCount, missCount, isTwoSided);
  return Math.min(1, Math.max(0, chance));
}

/** With equal samples, the chance of ever leading by `lead` is C(2n, n − lead) / C(2n, n). */
function byReflection(lead: number, count: number, isTwoSided: boolean): number {
  let [ratio, sum, sign] = [1, 0, 1];
  for (let steps = 1; steps <= count; steps++) {
    ratio *= (count - steps + 1) / (count + steps);
    if (steps % lead !== 0) continue;
    if (!isTwoSided) return ratio;
    sum += 2 * sign * ratio;
    sign = -sign;
  }
  return sum;
}

/**
 * Draws the pooled values in random order, tracking the chance of each number of hits so far. Adding
 * up what reaches the gap, and not what stays inside, keeps tiny p-values exact.
 */
function byWalking(gap: number, hitCount: number, missCount: number, isTwoSided: boolean): number {
  const chances = new Float64Array(hitCount + 2);
  chances[0] = 1;
  let [low, high, reached] = [0, 0, 0];
  for (let drawn = 1; drawn <= hitCount + missCount; drawn++) {
    const left = hitCount + missCount - drawn + 1;
    high = Math.min(high + 1, hitCount);
    for (let hits = high; hits >= low; hits--) {
      const misses = drawn - hits;
      const byMiss = (chances[hits] ?? 0) * (missCount - misses + 1);
      const byHit = hits > low ? (chances[hits - 1] ?? 0) * (hitCount - hits + 1) : 0;
      const chance = (byMiss + byHit) / left;
      const lead = hits * missCount - misses * hitCount;
      const hasReached = (isTwoSided ? Math.abs(lead) : lead) >= gap;
      if (hasReached) reached += chance;
      chances[hits] = hasReached ? 0 : chance;
    }
    while (low < high && chances[low] === 0) low++;
    while (high > low && chances[high] === 0) high--;
  }
  return reached;
}
