import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import { seededRandom } from "../../proto/support/seeded-random.ts";

const WALL_CLOCK_MS = Date.UTC(2030, 0);

/**
 * Random ids and the wall clock enter domains, and so decide which replica gets a request. Random text
 * enters probes. For a seed to repeat its run, they follow from the seed until `restore` is called.
 */
export function pinEntropy() {
  const { randomUUID, randomBytes, randomInt } = crypto;
  const real = { randomUUID, randomBytes, randomInt, now: Date.now, random: Math.random };
  const install = ({ now, random, ...secure }) => {
    Object.assign(crypto, secure);
    Date.now = now;
    Math.random = random;
    syncBuiltinESMExports();
  };
  let [seed, drawCount, random] = [0, 0, real.random];
  const fresh = () => `${seed}-${drawCount++}`;
  install({
    randomUUID: fresh,
    randomBytes: (outputLength) =>
      crypto.createHash("shake128", { outputLength }).update(fresh()).digest(),
    randomInt(...bounds) {
      const [least, limit] = bounds.length > 1 ? bounds : [0, ...bounds];
      return least + Math.floor(random() * (limit - least));
    },
    now: () => WALL_CLOCK_MS,
    random: () => random(),
  });
  return {
    reseed(next) {
      [seed, drawCount, random] = [next, 0, seededRandom(`entropy ${next}`)];
    },
    restore: () => install(real),
  };
}
