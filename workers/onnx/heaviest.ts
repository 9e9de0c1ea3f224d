/** A float's upper bits, which order positive floats roughly. Weights of at most 1 need 14 of them. */
const BUCKET_SHIFT = 16;
const totalsByBucket = new Float64Array(2 ** 14);

/**
 * The weight at which the heaviest weights first reach `target`, in their count or in their mass.
 * Only one bucket of a histogram is sorted, so the time hardly depends on the sampling parameters.
 */
export function lightestOfHeaviest(
  weights: Float32Array,
  measure: "count" | "mass",
  target: number,
): number {
  const bits = new Uint32Array(weights.buffer, weights.byteOffset, weights.length);
  const amountOf = (weight: number): number => (measure === "count" ? 1 : weight);
  totalsByBucket.fill(0);
  for (let token = 0; token < weights.length; token++) {
    const bucket = (bits[token] ?? 0) >>> BUCKET_SHIFT;
    totalsByBucket[bucket] = (totalsByBucket[bucket] ?? 0) + amountOf(weights[token] ?? 0);
  }

  let reached = 0;
  let lastBucket = totalsByBucket.findLastIndex((total) => total > 0);
  for (; lastBucket > 0 && reached + (totalsByBucket[lastBucket] ?? 0) < target; lastBucket--) {
    reached += totalsByBucket[lastBucket] ?? 0;
  }
  const undecided: number[] = [];
  for (let token = 0; token < weights.length; token++) {
    if ((bits[token] ?? 0) >>> BUCKET_SHIFT === lastBucket) undecided.push(weights[token] ?? 0);
  }
  const ordered = Float32Array.from(undecided).sort().reverse();
  for (const weight of ordered) {
    reached += amountOf(weight);
    if (reached >= target) return weight;
  }
  return ordered.at(-1) ?? 0;
}
