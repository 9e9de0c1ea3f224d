import { formatNumber } from "../../proto/report/numbers.ts";
import { median } from "../stats/quantile.ts";

/** A figure over the rounds of a run. */
export interface Spread {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

/** Rounds with no figure are left out. Null if none has one. */
export function spreadOf(figures: readonly number[]): Spread | null {
  const known = figures.filter(Number.isFinite);
  if (known.length === 0) return null;
  return { median: median(known), min: Math.min(...known), max: Math.max(...known) };
}

/** Compares each round with the baseline's same round, which met the same noise. */
export function ratioOf(figures: readonly number[], baseline: readonly number[]): Spread | null {
  return spreadOf(figures.map((figure, round) => figure / (baseline[round] ?? Number.NaN)));
}

export function formatMedian(spread: Spread | null): string {
  return spread ? formatNumber(spread.median) : "-";
}

export function formatSpread(spread: Spread | null): string {
  if (spread === null) return "-";
  return `${formatNumber(spread.median)} (${formatNumber(spread.min)} to ${formatNumber(spread.max)})`;
}
