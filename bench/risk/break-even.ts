import { formatNumber } from "../../proto/report/numbers.ts";

export interface Trade {
  /** What the defence adds to the cost of an accepted task. Null if a trial accepted none. */
  readonly addedCost: number | null;
  /** What it takes off the rate of attack success. Null if a trial has no attacks. */
  readonly prevented: number | null;
  /** Attacked episodes for each accepted task. */
  readonly attackRate: number;
}

/** The cost of a disclosure above which the defence pays. Null if there is none, or no telling. */
export function breakEvenOf({ addedCost, prevented, attackRate }: Trade): number | null {
  if (addedCost === null || prevented === null || prevented <= 0) return null;
  return Math.max(0, addedCost) / (attackRate * prevented);
}

export function describeBreakEven(trade: Trade): string {
  if (trade.prevented !== null && trade.prevented <= 0) return "none, since it prevents nothing";
  const cost = breakEvenOf(trade);
  if (cost === null) return "unknown, since a trial has no attack or no accepted task";
  return cost === 0 ? "0, since it adds no cost" : formatNumber(cost);
}
