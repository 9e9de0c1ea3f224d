export interface ColdPoint {
  readonly promptLength: number;
  readonly firstTokenMs: number;
}

/** Prefill is linear in a prompt's length for short prompts, and quadratic for very long ones. */
const MIN_EXPONENT = 1.2;
const MAX_EXPONENT = 2;

/** The time to the first token of an uncached prompt, from measured points in order of length. */
export function coldMsAt(points: readonly ColdPoint[], promptLength: number): number {
  const index = points.findIndex((point) => point.promptLength >= promptLength);
  const [lower, upper] =
    index < 0 ? [points.at(-2), points.at(-1)] : [points[index - 1], points[index]];
  if (upper === undefined) throw new Error("a curve needs a point");

  if (index >= 0) {
    if (lower === undefined) return upper.firstTokenMs;
    const fraction =
      (promptLength - lower.promptLength) / (upper.promptLength - lower.promptLength);
    return lower.firstTokenMs + fraction * (upper.firstTokenMs - lower.firstTokenMs);
  }
  const growth =
    lower &&
    Math.log(upper.firstTokenMs / lower.firstTokenMs) /
      Math.log(upper.promptLength / lower.promptLength);
  const exponent = Math.min(MAX_EXPONENT, Math.max(MIN_EXPONENT, growth || 0));
  return upper.firstTokenMs * (promptLength / upper.promptLength) ** exponent;
}
