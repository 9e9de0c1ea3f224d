import type { Prices } from "../../proto/config/usage.ts";
import type { TokenCounts } from "../limits/bill.ts";

/** Stored in this order. */
export const COUNTERS = [
  "requests",
  "promptTokens",
  "cachedTokens",
  "outputTokens",
  "cost",
  "estimatedRequests",
] as const;

export type Counts = readonly number[];
export type NamedCounts = Record<(typeof COUNTERS)[number], number>;

export const NO_COUNTS: Counts = COUNTERS.map(() => 0);

const PRICED_TOKENS = 1_000_000;
/** Sums of floating-point numbers have noise beyond this. */
const COST_DECIMALS = 9;

/** Of one request. */
export function countsOf(tokens: TokenCounts, prices: Prices | undefined): Counts {
  const { prompt, output, isEstimate } = tokens;
  const cached = Math.min(tokens.cached, prompt);
  const cost =
    prices === undefined
      ? 0
      : (prompt - cached) * prices.prompt +
        cached * (prices.cached ?? prices.prompt) +
        output * prices.output;
  return [1, prompt, cached, output, cost / PRICED_TOKENS, Number(isEstimate)];
}

export function sumOf(left: Counts | undefined, right: Counts): Counts {
  return left === undefined ? right : right.map((count, index) => count + (left[index] ?? 0));
}

export function largerOf(left: Counts, right: Counts): Counts {
  return left.map((count, index) => Math.max(count, right[index] ?? 0));
}

/** It counts no request. Its other numbers may be rounding noise. */
export function isNothing([requests = 0]: Counts): boolean {
  return requests === 0;
}

export function addTo(rows: Map<string, Counts>, id: string, counts: Counts): void {
  rows.set(id, sumOf(rows.get(id), counts));
}

export function named(counts: Counts): NamedCounts {
  const entries = COUNTERS.map((counter, index) => [counter, counts[index] ?? 0]);
  const all = Object.fromEntries(entries) as NamedCounts;
  return { ...all, cost: roundedCost(all.cost) };
}

export function roundedCost(cost: number): number {
  return Number(cost.toFixed(COST_DECIMALS));
}
