import { createHash } from "node:crypto";

/** Uniform numbers in [0, 1). */
export type Random = () => number;

const NUMBERS_PER_BATCH = 256;
const BYTES_PER_NUMBER = 6;

/** The same numbers for the same seed, on every machine. */
export function seededRandom(seed: string | number): Random {
  let count = 0;
  let batch: Buffer;
  return () => {
    const offset = (count % NUMBERS_PER_BATCH) * BYTES_PER_NUMBER;
    if (offset === 0) {
      const outputLength = NUMBERS_PER_BATCH * BYTES_PER_NUMBER;
      batch = createHash("shake128", { outputLength }).update(`${count} ${seed}`).digest();
    }
    count++;
    return batch.readUIntBE(offset, BYTES_PER_NUMBER) / 2 ** (8 * BYTES_PER_NUMBER);
  };
}

export function shuffled<Item>(items: readonly Item[], random: Random): Item[] {
  return items
    .map((item) => ({ item, rank: random() }))
    .sort((left, right) => left.rank - right.rank)
    .map(({ item }) => item);
}
