import { schemaRefusal } from "./schema-refusal.ts";

const FRACTION_DIGITS = 6;
/** Every integer of this many digits is exact as a double. */
const WHOLE_DIGITS = 15;

export const NUMBER_BOUNDS = [
  "minimum",
  "maximum",
  "exclusiveMinimum",
  "exclusiveMaximum",
] as const;

export type NumberBounds = Partial<Record<(typeof NUMBER_BOUNDS)[number], number>>;

/** EBNF for the numbers within `bounds`. The library's own admits 1.5 under a maximum of 1. */
export function numberRange(bounds: NumberBounds, isInteger: boolean): string {
  const { minimum = -Infinity, exclusiveMinimum = -Infinity } = bounds;
  const { maximum = Infinity, exclusiveMaximum = Infinity } = bounds;
  const places = isInteger ? 0 : FRACTION_DIGITS;
  const low = larger(lowest(minimum, places), 1n - lowest(-exclusiveMinimum, places));
  const high = -larger(lowest(-maximum, places), 1n - lowest(exclusiveMaximum, places));
  if (low > high) throw schemaRefusal("no number that can be written lies within its bounds");

  const choices: string[] = [];
  if (high >= 0n) choices.push(magnitudes(larger(low, 0n), high, places));
  if (low < 0n) choices.push(`"-" ${magnitudes(larger(-high, 1n), -low, places)}`);
  return choices.join(" | ");
}

const larger = (left: bigint, right: bigint): bigint => (left > right ? left : right);

/** `bound` times 10 to the power of `places`, rounded up. */
function lowest(bound: number, places: number): bigint {
  if (Math.abs(bound) >= 10 ** WHOLE_DIGITS) {
    return BigInt(Math.sign(bound)) * 10n ** BigInt(WHOLE_DIGITS + places);
  }
  // Scaled as text, because in floating point 0.29 * 100 is not 29.
  const nearest = bound.toFixed(places);
  return BigInt(nearest.replace(".", "")) + (Number(nearest) < bound ? 1n : 0n);
}

function magnitudes(low: bigint, high: bigint, places: number): string {
  const first = low.toString().padStart(places + 1, "0");
  const last = high.toString().padStart(places + 1, "0");
  const choices: string[] = [];
  for (let length = first.length; length <= last.length; length++) {
    const from = length === first.length ? first : "1".padEnd(length, "0");
    const to = length === last.length ? last : "9".repeat(length);
    choices.push(digits(from, to, places));
  }
  return `(${choices.join(" | ")})`;
}

/** EBNF for `from` to `to`, which are equally long. Their last `places` digits follow the point. */
function digits(from: string, to: string, places: number): string {
  if (from === "") return '""';
  const [first, last] = [Number(from[0]), Number(to[0])];
  const [fromRest, toRest] = [from.slice(1), to.slice(1)];
  const [zeros, nines] = ["0".repeat(fromRest.length), "9".repeat(toRest.length)];

  const choices: string[] = [];
  if (first === last) choices.push(`"${first}" ${digits(fromRest, toRest, places)}`);
  else {
    // Digits that leave the rest free share one branch, which keeps the grammar small.
    const firstFree = fromRest === zeros ? first : first + 1;
    const lastFree = toRest === nines ? last : last - 1;
    if (firstFree > first) choices.push(`"${first}" ${digits(fromRest, nines, places)}`);
    if (firstFree <= lastFree) {
      choices.push(`[${firstFree}-${lastFree}] ${digits(zeros, nines, places)}`);
    }
    if (lastFree < last) choices.push(`"${last}" ${digits(zeros, toRest, places)}`);
  }
  const point = from.length === places ? '"." ' : "";
  const mayEndHere = from.length <= places && /^0+$/.test(from);
  return `(${point}(${choices.join(" | ")})${mayEndHere ? ' | ""' : ""})`;
}
