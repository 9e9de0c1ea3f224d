import { InputError } from "../../../proto/input/input-error.ts";
import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import type { Row } from "../../rows/row.ts";
import type { LogOptions, TimeUnit } from "./flags.ts";

const UNITS = {
  s: { ms: 1000, name: "seconds" },
  ms: { ms: 1, name: "milliseconds" },
  us: { ms: 1e-3, name: "microseconds" },
  ns: { ms: 1e-6, name: "nanoseconds" },
} as const;

/** A number is a Unix time if some unit puts it between these. At most one can. */
const EARLIEST_MS = Date.UTC(2015, 0);
const LATEST_MS = Date.UTC(2100, 0);
/** A longer log has a placeholder for a time, or two units. */
const MAX_YEARS = 5;
/** As seconds, this is nearly two weeks. */
const SHORT_LOG_MS = 1_000_000;
const YEAR_MS = 365 * 24 * 3600 * 1000;

/** With three digits after it, the comma could be marking thousands. */
const DECIMAL_COMMA = /^(\d+),(?!\d{3}$)(\d+)$/;
const NUMBER = /^[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?$/i;
const DATE =
  /^(\d{4})[-/](\d\d?)[-/](\d\d?)[T ]\s*(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?(?: UTC)?)?$/i;

type Kind = "a date" | "a number" | "no time";

export interface TimeScale {
  readonly msPerUnit: number;
  readonly assumption?: string;
  readonly warning?: string;
}

/** Reads each row's time as written. Only the whole column can show the unit of its numbers. */
export class TimeColumn {
  #firstRow: { readonly kind: Kind; readonly line: number } | undefined;
  #column = "";
  #count = 0;
  #earliest = { time: Number.POSITIVE_INFINITY, line: 0 };
  #latest = { time: Number.NEGATIVE_INFINITY, line: 0 };
  #hasFractions = false;

  read(row: Row, columns: readonly string[] = []): number {
    const { line } = row;
    const column = row.firstFilled(columns);
    const [kind, time] = column === undefined ? (["no time", 0] as const) : timeIn(row, column);
    this.#firstRow ??= { kind, line };
    this.#column ||= column ?? "";
    const first = this.#firstRow;
    if (kind !== first.kind)
      row.fail(`${this.#column}: this row has ${kind}, but row ${first.line} has ${first.kind}`);
    this.#count++;
    if (time < this.#earliest.time) this.#earliest = { time, line };
    if (time > this.#latest.time) this.#latest = { time, line };
    this.#hasFractions ||= !Number.isInteger(time);
    return time;
  }

  /** `usual` is the format's unit, and `isOftenWrong` says that others write it differently. */
  scale(options: LogOptions, usual?: TimeUnit, isOftenWrong = false): TimeScale {
    if (this.#firstRow?.kind === "no time") {
      const assumption =
        "The log has no times, so it is replayed in the order written and gives no rate. See --requests-per-second and --columns.";
      return { msPerUnit: 1, assumption };
    }
    const scale =
      this.#firstRow?.kind === "a date" || this.#span === 0
        ? { msPerUnit: 1 }
        : this.#scaleOfNumbers(options, usual, isOftenWrong);
    if (this.#span * scale.msPerUnit <= MAX_YEARS * YEAR_MS) return scale;
    throw new InputError(
      `${options.trace}: ${this.#column}: rows ${this.#earliest.line} and ${this.#latest.line} are over ${MAX_YEARS} years apart; correct one of them, or check --time-unit`,
    );
  }

  get #span(): number {
    return this.#latest.time - this.#earliest.time;
  }

  #scaleOfNumbers(
    { trace, timeUnit }: LogOptions,
    usual: TimeUnit | undefined,
    isOftenWrong: boolean,
  ): TimeScale {
    const stated = timeUnit ?? unitNamedIn(this.#column);
    if (stated) return { msPerUnit: UNITS[stated].ms };
    const unix = unixUnitOf(this.#earliest.time);
    const unit = unix ?? usual;
    if (unit === undefined) {
      throw new InputError(
        `${trace}: ${this.#column} holds numbers that are not Unix times, so their unit is unknown; give --time-unit s, ms, us or ns (or save a spreadsheet's day numbers as dates)`,
      );
    }
    const { ms, name } = UNITS[unit];
    const isInDoubt = unix === undefined ? isOftenWrong : unix !== (usual ?? unix);
    const assumption = `Times are read as ${name}${unix ? " since 1970" : ""}. See --time-unit.`;
    return {
      msPerUnit: ms,
      assumption: isInDoubt ? assumption : undefined,
      warning: unix === undefined && isOftenWrong ? this.#checkMilliseconds(trace) : undefined,
    };
  }

  /** Refuses times that are hardly milliseconds, and warns of those that may well be seconds. */
  #checkMilliseconds(trace: string): string | undefined {
    const gapMs = this.#span / (this.#count - 1);
    const doubt = `look like seconds, but this format has milliseconds, which puts ${plural(this.#count, "request")} in ${formatNumber(this.#span / 1000)} s; give --time-unit s or --time-unit ms`;
    const isBusyAndShort = gapMs < 10 && this.#span < SHORT_LOG_MS;
    if (this.#hasFractions ? gapMs < 1000 : isBusyAndShort)
      throw new InputError(`${trace}: the times ${doubt}`);
    return gapMs < 100 ? `The times ${doubt}.` : undefined;
  }
}

function timeIn(row: Row, column: string): readonly [Kind, number] {
  const value = row.value(column);
  const text = typeof value === "string" ? value.trim().replace(DECIMAL_COMMA, "$1.$2") : "";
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
