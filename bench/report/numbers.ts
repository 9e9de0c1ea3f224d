/** With thousands separators, and about three significant digits below a hundred. */
export function formatNumber(value: number): string {
  const digits =
    Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en-US", digits);
}

export function formatChance(chance: number): string {
  if (chance < 1e-300) return "<1e-300";
  return chance < 0.001 ? chance.toExponential(1) : chance.toFixed(3);
}

export function plural(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}
