import { pinEntropy } from "./entropy.ts";
import { isolationViolations } from "./isolation-oracle.ts";
import { replyViolations } from "./reply-oracle.ts";
import { leftoverViolations, resourceViolations } from "./resource-oracle.ts";
import { SCHEDULES_PER_WORLD, scheduleOf, setupOf } from "./schedule.ts";
import { situationsIn } from "./situations.ts";
import { World } from "./world.ts";

/** Padding keeps a permit until its deadline, even when the client has left. */
const LONGEST_PADDING_MS = 100;
/** Long enough for the gateway's background polls to end, and far shorter than its default timeouts. */
const WIND_DOWN_MS = 1000;

/**
 * Runs the schedules of each `{ firstSeed, runCount }`, and counts the situations that they came across.
 * The first to break a promise throws, with its seed. `plant` is given each gateway's parts to tamper with.
 */
export async function simulate(ranges, plant) {
  const counts = {};
  const entropy = pinEntropy();
  try {
    for (const { firstSeed, runCount } of ranges) {
      const lastSeed = firstSeed + runCount - 1;
      // A schedule meets what the earlier ones on its gateway have left, so those are played too.
      for (let seed = setupOf(firstSeed).firstSeed; seed <= lastSeed; seed += SCHEDULES_PER_WORLD) {
        entropy.reseed(seed);
        await playWorld(setupOf(seed), { lastSeed, plant, counts });
      }
    }
  } finally {
    entropy.restore();
  }
  return counts;
}

async function playWorld(setup, { lastSeed, plant, counts }) {
  const world = new World(setup);
  const endSeed = Math.min(lastSeed, setup.firstSeed + SCHEDULES_PER_WORLD - 1);
  for (let seed = setup.firstSeed; seed <= endSeed; seed++) {
    const violations = [];
    try {
      if (seed === setup.firstSeed) await world.start(plant);
      violations.push(...(await violationsIn(world, scheduleOf(seed, setup))));
      if (seed === endSeed || violations.length > 0) violations.push(...(await leftoversIn(world)));
    } catch (error) {
      violations.push(error.stack);
    }
    if (violations.length > 0) throw failureOf(seed, violations);
    for (const name of situationsIn(world)) counts[name] = (counts[name] ?? 0) + 1;
  }
}

async function violationsIn(world, steps) {
  await world.play(steps);
  await world.clock.advance(LONGEST_PADDING_MS);
  return [...resourceViolations(world), ...replyViolations(world), ...isolationViolations(world)];
}

async function leftoversIn(world) {
  await world.stop();
  await world.clock.advance(WIND_DOWN_MS);
  return leftoverViolations(world);
}

function failureOf(seed, violations) {
  const lines = [
    `The schedule of seed ${seed} failed:`,
    ...violations.map((violation) => `- ${violation}`),
    `Repeat it with KVFENCE_SIMULATION_SEED=${seed} KVFENCE_SIMULATION_RUNS=1`,
  ];
  return Object.assign(new Error(lines.join("\n")), { seed });
}
