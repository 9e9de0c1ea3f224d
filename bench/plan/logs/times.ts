import { InputError } from "../../../proto/input/input-error.ts";
import { formatNumber, plural } from "../../report/numbers.ts";
import type { LogOptions, TimeUnit } from "./flags.ts";
import type { Row } from "./rows/row.ts";

const UNITS = {
  s: { ms: 1000, name: "seconds" },
  ms: { ms: 1, name: "milliseconds" },
  us: { ms: 1e-3, name: "microseconds" },
  ns: { ms: 1e-6, name: "nanoseconds" },
} as const;

/** A number is a Unix time if some unit puts it between these. At most one can. */
const EARLIEST_MS = Date.UTC(2015, 0);
const LATEST_MS = Date.UTC(2100, 0);

const NUMBER = /^[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?$/i;
const DATE =
  /^(\d{4})[-/](\d\d?)[-/](\d\d?)[T ]\s*(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?(?: UTC)?)?$/i;

type Kind = "a date" | "a number" | "no time";

export interface TimeScale {
  readonly msPerUnit: number;
  readonly assumption?: string;
}

/** Reads each row's time as written. Only the whole column can show the unit of its numbers. */
export class TimeColumn {
  #kind: Kind | undefined;
  #column = "";
  #count = 0;
  #first = Number.POSITIVE_INFINITY;
  #last = Number.NEGATIVE_INFINITY;
  #hasFractions = false;

  read(row: Row, columns: readonly string[] = []): number {
    const column = row.firstFilled(columns);
    const [kind, time] = column === undefined ? (["no time", 0] as const) : timeIn(row, column);
    this.#kind ??= kind;
    this.#column ||= column ?? "";
    if (kind !== this.#kind)
      row.fail(`${this.#column}: this row has ${kind}, and the first has ${this.#kind}`);
    this.#count++;
    this.#first = Math.min(this.#first, time);
    this.#last = Math.max(this.#last, time);
    this.#hasFractions ||= !Number.isInteger(time);
    if (unixUnitOf(this.#first) !== unixUnitOf(this.#last) && this.#last > 100 * this.#first)
      row.fail(`${this.#column}: this time and an earlier row's differ in unit or in origin`);
    return time;
  }

  /** `usual` is the format's unit, and `isOftenWrong` says that others write it differently. */
  scale({ trace, timeUnit }: LogOptions, usual?: TimeUnit, isOftenWrong = false): TimeScale {
    if (this.#kind === "no time") {
      const assumption =
        "The log has no times, so it is replayed in the order written and gives no rate. See --requests-per-second and --columns.";
      return { msPerUnit: 1, assumption };
    }
    if (this.#kind === "a date" || this.#first === this.#last) return { msPerUnit: 1 };
    const certain = timeUnit ?? unixUnitOf(this.#first) ?? unitNamedIn(this.#column);
    if (certain) return { msPerUnit: UNITS[certain].ms };
    if (usual === undefined) {
      throw new InputError(
        `${trace}: ${this.#column} holds numbers that are not Unix times, so their unit is unknown; give --time-unit s, ms, us or ns`,
      );
    }
    if (isOftenWrong && this.#looksLikeSeconds()) {
      const seconds = formatNumber((this.#last - this.#first) / 1000);
      throw new InputError(
        `${trace}: the times look like seconds, but this format has milliseconds, which would put ${plural(this.#count, "request")} in ${seconds} s; give --time-unit s or --time-unit ms`,
      );
    }
    const { ms, name } = UNITS[usual];
    const assumption = `Times are read as ${name}, as the format defines. See --time-unit.`;
    return { msPerUnit: ms, assumption: isOftenWrong ? assumption : undefined };
  }

  /** As milliseconds, the log would be very busy, very short, or needlessly precise. */
  #looksLikeSeconds(): boolean {
    const spanMs = this.#last - this.#first;
    const gapMs = spanMs / (this.#count - 1);
    if (this.#hasFractions) return gapMs < 1000;
    return gapMs < 10 || (gapMs < 100 && spanMs < 100_000);
  }
}

function timeIn(row: Row, column: string): readonly [Kind, number] {
  const value = row.value(column);
  const text = typeof value === "string" ? value.trim() : "";
  const number = NUMBER.test(text) ? Number(text) : value;
  if (typeof number === "number" && Number.isFinite(number)) return ["a number", number];
  const atMs = dateIn(text);
  if (!Number.isNaN(atMs)) return ["a date", atMs];
  return row.fail(
    `${column}: expected a number such as 61.5, or a date and time with the year first, such as 2025-01-31 09:30:00`,
  );
}

/** `Date.parse` alone would guess at 01/02/2025, and read a time with no zone as this machine's. */
function dateIn(text: string): number {
  const match = DATE.exec(text);
  if (match === null) return Number.NaN;
  const [month, day, hour, minute, second] = match.slice(2, 7).map((n = "") => n.padStart(2, "0"));
  const [fraction = "0", zoneHours = "+00", zoneMinutes = "00"] = match.slice(7);
  const whole = `${match[1]}-${month}-${day}T${hour}:${minute}:${second}${zoneHours}:${zoneMinutes}`;
  return Date.parse(whole) + 1000 * Number(`0.${fraction}`);
}

const UNIT_NAMES = Object.keys(UNITS) as TimeUnit[];

function unixUnitOf(time: number): TimeUnit | undefined {
  return UNIT_NAMES.find((unit) => {
    const atMs = time * UNITS[unit].ms;
    return atMs >= EARLIEST_MS && atMs < LATEST_MS;
  });
}

function unitNamedIn(column: string): TimeUnit | undefined {
  return UNIT_NAMES.find((unit) => column.toLowerCase().endsWith(`_${unit}`));
}
