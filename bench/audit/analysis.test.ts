import { expect, test } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { runCountOf } from "../../testing/run-count.ts";
import { analyse } from "./analysis.ts";
import { scheduleOf } from "./plan.ts";

const AUDITS = runCountOf(1000);

/** Two normal arms this far apart have an AUC of 0.65. */
const SHIFT_FOR_AUC_065 = 0.545;

const normal = (random) =>
  Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());

/** Each turns a normal draw into a time, given how far through the run it is. */
const NOISES = [
  (draw) => 100 + 10 * draw,
  (draw) => Math.exp(3 * draw),
  (draw, _, random) => 100 + draw + (random() < 0.05 ? 1 / random() ** 2 : 0),
  (draw, progress) => 100 + 10 * draw + 300 * progress,
  (draw, progress) => Math.round(20 + 2 * draw + (progress % 0.3 > 0.2 ? 40 : 0)),
];

function simulate(
  seed,
  {
    shift = 0,
    trialsPerArm = 500,
    noise = NOISES[seed % NOISES.length],
    changeTrial = (trial) => trial,
    header,
  } = {},
) {
  const random = seededRandom(`noise ${seed}`);
  const comparisons = [{ kind: "boundary", boundary: "probe", trialsPerArm, margin: 0.1 }];
  const trials = scheduleOf(comparisons, seed).map((slot, index, all) => {
    const time = (offset) => noise(normal(random) - offset, index / all.length, random);
    const first = time(slot.arm === "hit" ? shift : 0);
    const gaps = [time(0), time(0), time(0)];
    const values = {
      first,
      last: first + gaps[0],
      first_gap: gaps[0],
      mean_gap: gaps[1],
      longest_gap: gaps[2],
      counter: 0,
    };
    return changeTrial({ ...slot, values }, random);
  });
  return analyse({ header: { replicas: 1, expectsPadding: true, comparisons, ...header }, trials });
}

function verdictsOf(count, options) {
  const counts = { leak: 0, bounded: 0, inconclusive: 0 };
  for (let seed = 0; seed < count; seed++) counts[simulate(seed, options).verdict]++;
  return counts;
}

test("of many audits with no leak, heavy tails and drift included, few cry leak and most are bounded", async ({
  annotate,
}) => {
  const counts = verdictsOf(AUDITS);
  await annotate(JSON.stringify(counts));
  // At the level of 0.01, 18 or fewer in 1,000 happens 99.3% of the time.
  expect(counts.leak / AUDITS).toBeLessThanOrEqual(0.018);
  expect(counts.bounded / AUDITS).toBeGreaterThanOrEqual(0.9);
});

test("with a true AUC of 0.65, fewer than 1% are bounded", async ({ annotate }) => {
  const options = { shift: SHIFT_FOR_AUC_065, noise: NOISES[1] };
  const [{ aucLow, aucHigh }] = simulate(1, { ...options, trialsPerArm: 10_000 }).observables;
  expect([aucLow < 0.65, aucHigh > 0.65]).toEqual([true, true]);
  const counts = verdictsOf(AUDITS, options);
  await annotate(JSON.stringify(counts));
  expect(counts.bounded / AUDITS).toBeLessThan(0.01);
});

test("a hit that is reliably slower is a leak too", () => {
  expect(simulate(0, { shift: -1 }).verdict).toBe("leak");
});

test("too few trials are inconclusive, and the number given settles it", () => {
  const { verdict, trialsNeeded } = simulate(0, { trialsPerArm: 30 });
  expect(verdict).toBe("inconclusive");
  expect(verdictsOf(50, { trialsPerArm: trialsNeeded }).inconclusive).toBeLessThanOrEqual(2);
});

test("a counter that only hits carry is a leak", () => {
  const changeTrial = (trial) =>
    trial.arm === "hit" ? { ...trial, values: { ...trial.values, "reply.cached": 9 } } : trial;
  expect(simulate(0, { changeTrial }).verdict).toBe("leak");
});

test("so is a counter that one hit in twenty carries, and an observable that only misses have", () => {
  const adding = (values, isIn) => ({
    changeTrial: (trial, random) =>
      isIn(trial, random) ? { ...trial, values: { ...trial.values, ...values } } : trial,
  });
  const rare = adding({ "reply.cached": 9 }, ({ arm }, random) => arm === "hit" && random() < 0.05);
  const oneSided = adding({ other_gap: 1 }, ({ arm }) => arm === "miss");
  expect([simulate(0, rare).verdict, simulate(0, oneSided).verdict]).toEqual(["leak", "leak"]);
});

test("failures are counted by arm: many are inconclusive, and lopsided ones a leak", () => {
  const failing = (rates) => (trial, random) =>
    random() < rates[trial.arm] ? { ...trial, values: undefined, failure: "500" } : trial;
  const even = simulate(0, { changeTrial: failing({ hit: 0.2, miss: 0.2 }) });
  expect(even.verdict).toBe("inconclusive");
  expect(even.boundaries[0].failedTrials.hit + even.boundaries[0].trials.hit).toBe(500);
  expect(simulate(0, { changeTrial: failing({ hit: 0, miss: 0.3 }) }).verdict).toBe("leak");
});

test("several replicas that cannot be shown to be reached are never bounded", () => {
  expect([simulate(0).verdict, simulate(0, { header: { replicas: 4 } }).verdict]).toEqual([
    "bounded",
    "inconclusive",
  ]);
});
