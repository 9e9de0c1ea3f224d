import { randomInt } from "node:crypto";

const STEP_COUNT = 2 ** 32;

/** From 0 to 1. A caller who saw enough of `Math.random` could work out its next values. */
export function secureRandom(): number {
  return randomInt(STEP_COUNT) / STEP_COUNT;
}
