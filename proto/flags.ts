import { InvalidArgumentError } from "commander";
import { ADDRESS_FORMS, type Address, parseAddress } from "./address.ts";

/** A parser for a flag that takes a whole number. */
export function wholeNumber(min: number, max: number = 2 ** 31 - 1): (text: string) => number {
  return (text) => {
    const value = /^\d+$/.test(text) ? Number(text) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Expected a whole number from ${min} to ${max}.`);
  };
}

export function address(text: string): Address {
  const parsed = parseAddress(text);
  if (parsed === undefined) throw new InvalidArgumentError(`Expected ${ADDRESS_FORMS}.`);
  return parsed;
}

/** A parser for a flag that takes a number above `min`, up to `max`. */
export function numberAbove(
  min: number,
  max: number = Number.MAX_SAFE_INTEGER,
): (text: string) => number {
  return (text) => {
    const value = text.trim() === "" ? Number.NaN : Number(text);
    if (value > min && value <= max) return value;
    throw new InvalidArgumentError(`Expected a number above ${min}, up to ${max}.`);
  };
}

export const SOURCE_HELP = "a hub name, a local folder, or tiny (default: SmolLM2-135M-Instruct)";
