import { expect, test } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { victimRequestCount } from "./plan.ts";
import { replicasReached } from "./spread.ts";

const ASSUMED = 8;
/** Below this, an audit of eight replicas is inconclusive. */
const ENOUGH = 7.2;
const COUNTER = {
  name: "reply.cached",
  hitMedian: 99,
  missMedian: 0,
  ksDistance: 0.9,
  isLeak: true,
};
/** It parts the control's arms perfectly, but every new connection looks like a miss by it. */
const TIME = { name: "time_to_headers", hitMedian: 1, missMedian: 2, ksDistance: 1, isLeak: true };

/** The counts of 300 audits, where requests go at random to `reachable` replicas. */
function countsOf({ reachable, strayRate = 0 }) {
  const random = seededRandom(`${reachable} ${strayRate}`);
  const trialOf = (arm) => {
    const warm = new Set();
    const send = () => {
      const replica = Math.floor(random() * reachable);
      const isHit = warm.has(replica) && random() >= strayRate;
      warm.add(replica);
      return { [COUNTER.name]: isHit ? 99 : 0, [TIME.name]: 3 };
    };
    const spread = Array.from({ length: victimRequestCount(ASSUMED) }, send);
    if (arm === "miss") warm.clear();
    return { arm, spread, values: send() };
  };
  return Array.from({ length: 300 }, () => {
    const trials = Array.from({ length: 60 }, (_, index) => trialOf(index % 2 ? "hit" : "miss"));
    return replicasReached(trials, [TIME, COUNTER], ASSUMED) ?? 0;
  });
}

test("replicas that are all reached are counted, though a repeat now and then meets a cold one", () => {
  const counts = countsOf({ reachable: 8 });
  expect(Math.min(...counts)).toBeGreaterThan(ENOUGH);
  expect(Math.max(...counts)).toBeLessThanOrEqual(ASSUMED);
});

test.each([
  [1, 0],
  [7, 0],
  [1, 0.25],
  [4, 0.15],
  [6, 0.08],
])("%i replicas do not pass for eight, with %f of hits looking cold", (reachable, strayRate) => {
  expect(Math.max(...countsOf({ reachable, strayRate }))).toBeLessThan(ENOUGH);
});
