import { runningTotals, type Tally } from "./tally.ts";

export interface KsResult {
  /** The largest gap between the two distribution functions. */
  readonly ksDistance: number;
  readonly ksP: number;
  /** The same, given the ties that the samples have. A counter that is nearly always 0 needs this. */
  readonly ksPWithTies: number;
  /** Against the alternative that hits are lower. */
  readonly ksPOneSided: number;
}

/** Exact two-sample p-values. The usual ones assume no ties, and with ties are conservative. */
export function kolmogorovSmirnov(sample: Tally): KsResult {
  const { hitCount, missCount } = sample;
  // Gaps are in units of 1 / (hitCount × missCount), so that they compare exactly.
  let [above, below] = [0, 0];
  const totals = runningTotals(sample);
  for (const { hits, misses } of totals) {
    above = Math.max(above, hits * missCount - misses * hitCount);
    below = Math.max(below, misses * hitCount - hits * missCount);
  }
  const gap = Math.max(above, below);
  const ksP = chanceOfGap(gap, hitCount, missCount, true);
  const hasTies = sample.ties.length < hitCount + missCount;
  const tieEnds = new Set(totals.map(({ hits, misses }) => hits + misses));
  return {
    ksDistance: gap / (hitCount * missCount),
    ksP,
    ksPWithTies:
      hasTies && gap > 0 ? Math.min(ksP, byWalking(gap, hitCount, missCount, true, tieEnds)) : ksP,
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
 * up what reaches the gap, and not what stays inside, keeps tiny p-values exact. With `tieEnds`, a gap
 * counts only after that many draws, since none can be seen inside a run of equal values.
 */
function byWalking(
  gap: number,
  hitCount: number,
  missCount: number,
  isTwoSided: boolean,
  tieEnds?: ReadonlySet<number>,
): number {
  const chances = new Float64Array(hitCount + 2);
  chances[0] = 1;
  let [low, high, reached] = [0, 0, 0];
  for (let drawn = 1; drawn <= hitCount + missCount; drawn++) {
    const left = hitCount + missCount - drawn + 1;
    const isSeen = tieEnds?.has(drawn) ?? true;
    high = Math.min(high + 1, hitCount);
    for (let hits = high; hits >= low; hits--) {
      const misses = drawn - hits;
      const byMiss = (chances[hits] ?? 0) * (missCount - misses + 1);
      const byHit = hits > low ? (chances[hits - 1] ?? 0) * (hitCount - hits + 1) : 0;
      const chance = (byMiss + byHit) / left;
      const lead = hits * missCount - misses * hitCount;
      const hasReached = isSeen && (isTwoSided ? Math.abs(lead) : lead) >= gap;
      if (hasReached) reached += chance;
      chances[hits] = hasReached ? 0 : chance;
    }
    while (low < high && chances[low] === 0) low++;
    while (high > low && chances[high] === 0) high--;
  }
  return reached;
}
