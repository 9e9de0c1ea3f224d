import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { seededRandom } from "../../proto/support/seeded-random.ts";

const WALL_CLOCK_MS = Date.UTC(2030, 0);

/**
 * Random ids and the wall clock enter domains, and so decide which replica gets a request. For a seed
 * to repeat its run, they follow from the seed until `restore` is called.
 */
export function pinEntropy() {
  const real = { randomUUID: crypto.randomUUID, now: Date.now, random: Math.random };
  const install = ({ randomUUID, now, random }) => {
    crypto.randomUUID = randomUUID;
    Date.now = now;
    Math.random = random;
    syncBuiltinESMExports();
  };
  let [seed, idCount, random] = [0, 0, real.random];
  install({
    randomUUID: () => `${seed}-${idCount++}`,
    now: () => WALL_CLOCK_MS,
    random: () => random(),
  });
  return {
    reseed(next) {
      [seed, idCount, random] = [next, 0, seededRandom(`entropy ${next}`)];
    },
    restore: () => install(real),
  };
}
