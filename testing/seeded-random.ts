import { createHash } from "node:crypto";

/** Uniform numbers in [0, 1), the same for the same seed. */
export function seededRandom(seed) {
  let count = 0;
  return () =>
    createHash("sha256").update(`${seed} ${count++}`).digest().readUIntBE(0, 6) / 2 ** 48;
}
