export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

/** A period's name is the start of an ISO time in UTC: `2027-06`, `2027-06-30` or `2027-06-30T18`. */
const NAME_LENGTHS = { month: 7, day: 10, hour: 13 } as const;

export function periodAt(atMs: number, unit: keyof typeof NAME_LENGTHS): string {
  return new Date(atMs).toISOString().slice(0, NAME_LENGTHS[unit]);
}

/** NaN for a name that is no period's. */
export function startOf(period: string): number {
  const startMs = Date.parse(period + "0000-01-01T00:00:00Z".slice(period.length));
  const isPeriod =
    Object.values<number>(NAME_LENGTHS).includes(period.length) && !Number.isNaN(startMs);
  // The parser takes the 30th of February for a day in March.
  return isPeriod && new Date(startMs).toISOString().startsWith(period) ? startMs : Number.NaN;
}

export function endOf(period: string): number {
  const start = new Date(startOf(period));
  if (period.length === NAME_LENGTHS.month) return start.setUTCMonth(start.getUTCMonth() + 1);
  return start.getTime() + (period.length === NAME_LENGTHS.day ? DAY_MS : HOUR_MS);
}

/** Covers a span of whole hours: with days where they fit, unless `needsHours`. */
export function* periodsBetween(
  fromMs: number,
  toMs: number,
  needsHours: boolean,
): Generator<string> {
  for (let atMs = fromMs; atMs < toMs; ) {
    const isWholeDay = !needsHours && atMs % DAY_MS === 0 && atMs + DAY_MS <= toMs;
    yield periodAt(atMs, isWholeDay ? "day" : "hour");
    atMs += isWholeDay ? DAY_MS : HOUR_MS;
  }
}

export const SPANS = ["month", "day"] as const;
export type Span = (typeof SPANS)[number];

const TOTALS_SUFFIX = ".totals";

/** The table that budgets are checked against. A day's own table has its accounts. */
export function totalsAt(atMs: number, span: Span): string {
  return periodAt(atMs, span) + (span === "day" ? TOTALS_SUFFIX : "");
}

/** NaN for a name that is no table's. */
export function endOfTable(table: string): number {
  return endOf(table.endsWith(TOTALS_SUFFIX) ? table.slice(0, -TOTALS_SUFFIX.length) : table);
}
