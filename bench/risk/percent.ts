import { formatPercent } from "../../proto/report/numbers.ts";

/** A small risk must not be rounded to none, nor a large one to certainty. */
export function formatRisk(chance: number): string {
  if (chance > 0.9995 && chance < 1) return "over 99.9%";
  if (chance === 0 || chance >= 0.01) return formatPercent(chance);
  return `${Number((100 * chance).toPrecision(2))}%`;
}
