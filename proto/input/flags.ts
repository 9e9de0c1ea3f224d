import { InvalidArgumentError } from "commander";
import { ADDRESS_FORMS, type Address, parseAddress } from "./address.ts";

/** With a smaller divisor or factor, a result could overflow to Infinity or round to zero. */
export const SMALLEST_POSITIVE = 1e-100;

/** A parser for a flag that takes a whole number. */
export function wholeNumber(min: number, max: number = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    const isWhole = /^(\d+|\d{1,3}([,_]\d{3})+)$/.test(text);
    const value = isWhole ? Number(text.replace(/[,_]/g, "")) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Expected a whole number from ${min} to ${max}.`);
  };
}

/** A parser for a flag that takes whole numbers with commas between them. */
export function wholeNumbers(min: number, max: number): (text: string) => number[] {
  return (text) => [...new Set(text.split(",").map(wholeNumber(min, max)))];
}

export function address(text: string): Address {
  const parsed = parseAddress(text);
  if (parsed === undefined) throw new InvalidArgumentError(`Expected ${ADDRESS_FORMS}.`);
  return parsed;
}

/** A parser for a flag that takes a number above `min`, up to `max`. */
export function numberAbove(min: number, max?: number): (text: string) => number {
  return numberWhere((value) => value > min, `above ${min}`, max);
}

export function numberFrom(min: number, max?: number): (text: string) => number {
  return numberWhere((value) => value >= min, `of at least ${min}`, max);
}

function numberWhere(
  isHighEnough: (value: number) => boolean,
  lowerBound: string,
  max?: number,
): (text: string) => number {
  return (text) => {
    const value = text.trim() === "" ? Number.NaN : Number(text);
    if (value > 0 && value < SMALLEST_POSITIVE && isHighEnough(value)) {
      throw new InvalidArgumentError(
        `Too small to compute with; use ${SMALLEST_POSITIVE} or more.`,
      );
    }
    if (isHighEnough(value) && value <= (max ?? Number.MAX_SAFE_INTEGER)) return value;
    throw new InvalidArgumentError(
      `Expected a number ${lowerBound}${max === undefined ? "" : `, up to ${max}`}.`,
    );
  };
}

export const SOURCE_HELP =
  "a hub name (owner/model[@revision]), a local folder, or tiny (default: SmolLM2-135M-Instruct)";
