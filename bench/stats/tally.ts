/** How many hits and how many misses have one particular value. */
export interface Tie {
  readonly hits: number;
  readonly misses: number;
}

/** Two samples as rank statistics see them: their distinct values, lowest first. */
export interface Tally {
  readonly ties: readonly Tie[];
  readonly hitCount: number;
  readonly missCount: number;
}

export function tally(hitValues: readonly number[], missValues: readonly number[]): Tally {
  const hits = Float64Array.from(hitValues).sort();
  const misses = Float64Array.from(missValues).sort();
  const ties: Tie[] = [];
  let [hit, miss] = [0, 0];
  while (hit < hits.length || miss < misses.length) {
    const value = Math.min(
      hits[hit] ?? Number.POSITIVE_INFINITY,
      misses[miss] ?? Number.POSITIVE_INFINITY,
    );
    if (Number.isNaN(value)) throw new RangeError("a sample is not a number");
    const [firstHit, firstMiss] = [hit, miss];
    while (hits[hit] === value) hit++;
    while (misses[miss] === value) miss++;
    ties.push({ hits: hit - firstHit, misses: miss - firstMiss });
  }
  return { ties, hitCount: hits.length, missCount: misses.length };
}

/** How many of each sample are at or below each distinct value. */
export function runningTotals({ ties }: Tally): Tie[] {
  let total: Tie = { hits: 0, misses: 0 };
  return ties.map(({ hits, misses }) => {
    total = { hits: total.hits + hits, misses: total.misses + misses };
    return total;
  });
}
