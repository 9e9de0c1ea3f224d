import { pinEntropy } from "./entropy.ts";
import { isolationViolations } from "./isolation-oracle.ts";
import { replyViolations } from "./reply-oracle.ts";
import { leftoverViolations, resourceViolations } from "./resource-oracle.ts";
import { scheduleOf } from "./schedule.ts";
import { situationsIn } from "./situations.ts";
import { World } from "./world.ts";

/** Padding keeps a permit until its deadline, even when the client has left. */
const LONGEST_PADDING_MS = 100;
/** Long enough for the gateway's background polls to end, and far shorter than its default timeouts. */
const WIND_DOWN_MS = 1000;

/**
 * Runs the schedules of `runCount` seeds, and counts the situations that they came across. The first
 * to break a promise throws, with its seed. `plant` is given each gateway's parts to tamper with.
 */
export async function simulate({ firstSeed, runCount, plant }) {
  const counts = {};
  const entropy = pinEntropy();
  try {
    for (let seed = firstSeed; seed < firstSeed + runCount; seed++) {
      entropy.reseed(seed);
      const world = new World(scheduleOf(seed));
      const violations = await violationsIn(world, plant).catch((error) => [error.stack]);
      if (violations.length > 0) throw failureOf(seed, violations);
      for (const name of situationsIn(world)) counts[name] = (counts[name] ?? 0) + 1;
    }
  } finally {
    entropy.restore();
  }
  return counts;
}

async function violationsIn(world, plant) {
  await world.start(plant);
  await world.play();
  await world.clock.advance(LONGEST_PADDING_MS);
  const violations = [
    ...resourceViolations(world),
    ...replyViolations(world),
    ...isolationViolations(world),
  ];
  await world.stop();
  await world.clock.advance(WIND_DOWN_MS);
  return [...violations, ...leftoverViolations(world)];
}

function failureOf(seed, violations) {
  const lines = [
    `The schedule of seed ${seed} failed:`,
    ...violations.map((violation) => `- ${violation}`),
    `Repeat it with KVFENCE_SIMULATION_SEED=${seed} KVFENCE_SIMULATION_RUNS=1`,
  ];
  return Object.assign(new Error(lines.join("\n")), { seed });
}
