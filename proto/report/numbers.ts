/** With thousands separators, and three or four significant digits below a thousand. */
export function formatNumber(value: number): string {
  const size = Math.abs(value);
  const digits =
    size < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: size < 1000 ? 1 : 0 };
  return value.toLocaleString("en-US", digits);
}

export function formatChance(chance: number): string {
  if (chance < 1e-300) return "<1e-300";
  return chance < 0.001 ? chance.toExponential(1) : chance.toFixed(3);
}

export function plural(count: number, noun: string): string {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function formatBytes(bytes: number): string {
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${formatNumber(bytes / 1024 ** power)} ${BYTE_UNITS[power]}`;
}
