import { runningTotals, type Tally } from "./tally.ts";

const Z_95 = 1.959964;

export interface Auc {
  /** The chance that a hit's value is below a miss's, ties counting half. */
  readonly auc: number;
  /** A plain 95% interval: not corrected for how many there are. */
  readonly aucLow: number;
  readonly aucHigh: number;
}

/**
 * The area under the ROC curve, with DeLong's interval. Each sample needs two values or more.
 * A sample that was looked at and then extended gets a wider interval, so that trying again and
 * again cannot fit it into a margin.
 */
export function areaUnderCurve(sample: Tally, earlierLooks = 0): Auc {
  const { ties, hitCount, missCount } = sample;
  const totals = runningTotals(sample);
  // For each value: the share of misses that a hit there beats, and of hits that beat a miss there.
  const placements = ties.map(({ hits, misses }, index) => ({
    hits,
    misses,
    ofHit: 1 - ((totals[index]?.misses ?? 0) - misses / 2) / missCount,
    ofMiss: ((totals[index]?.hits ?? 0) - hits / 2) / hitCount,
  }));
  const auc = placements.reduce((sum, { hits, ofHit }) => sum + hits * ofHit, 0) / hitCount;

  let variance = 0;
  for (const { hits, misses, ofHit, ofMiss } of placements) {
    variance += (hits * (ofHit - auc) ** 2) / (hitCount * (hitCount - 1));
    variance += (misses * (ofMiss - auc) ** 2) / (missCount * (missCount - 1));
  }
  // At the n-th look, this divides the chance of missing the truth by at least n².
  const z = Math.sqrt(Z_95 ** 2 + 4 * Math.log(1 + earlierLooks));
  // Samples that all tie have no variance, yet up to 3 in n could differ unseen and count half.
  const halfWidth = Math.max(z * Math.sqrt(variance), 1.5 / Math.min(hitCount, missCount));
  return { auc, aucLow: Math.max(0, auc - halfWidth), aucHigh: Math.min(1, auc + halfWidth) };
}

/** Step-wise, with hits as the positive class, lower values first and ties grouped. */
export function averagePrecision(sample: Tally): number {
  const precisions = runningTotals(sample).map(({ hits, misses }) => hits / (hits + misses));
  const sum = sample.ties.reduce(
    (total, { hits }, index) => total + hits * (precisions[index] ?? 0),
    0,
  );
  return sum / sample.hitCount;
}
