import { expect, test } from "vitest";
import { seededRandom } from "../../proto/support/seeded-random.ts";
import { SLOW } from "../../testing/slow.ts";
import { analyse } from "./analysis.ts";
import { Schedule } from "./schedule.ts";

const AUDITS = 1000;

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
  // Every other trial is slow, as behind a balancer. Pairing is at its worst here.
  (draw, progress) => 100 + draw + (Math.round(1000 * progress) % 2) * 5,
];

/** An audit of a made-up server, in runs of these sizes. Each is resumed only if it settled nothing. */
function simulate(seed, options = {}) {
  const { trialsPerArm = 500, sizes = [trialsPerArm], header } = options;
  const random = seededRandom(`noise ${seed}`);
  const [trials, resumptions] = [[], []];
  let result;
  for (const size of sizes) {
    const comparisons = [{ kind: "boundary", boundary: "probe", trialsPerArm: size, margin: 0.1 }];
    const samples = {
      header: { seed, replicas: 1, expectsPadding: false, comparisons, ...header },
      trials,
      resumptions,
    };
    const trialOptions = { seed, ...options };
    const schedule = new Schedule(samples, options.stopsEarly ?? true);
    for (let planned = schedule.next(); planned; planned = schedule.next()) {
      trials.push(trialOf(planned, trials.length / 1000, random, trialOptions));
      schedule.note(trials.at(-1));
    }
    result = analyse(samples);
    if (result.verdict !== "inconclusive" && !options.alwaysResumes) break;
    resumptions.push({ at: "then", firstPair: size });
  }
  return result;
}

function trialOf(planned, progress, random, options) {
  const { seed, shift = 0, noise = NOISES[seed % NOISES.length] } = options;
  const time = (offset) => noise(normal(random) - offset, progress, random);
  const first = time(planned.arm === "hit" ? shift : 0);
  const gaps = [time(0), time(0), time(0)];
  const values = {
    first,
    last: first + gaps[0],
    first_gap: gaps[0],
    mean_gap: gaps[1],
    longest_gap: gaps[2],
    counter: 0,
  };
  const trial = { comparison: planned.comparison, arm: planned.arm, pair: planned.pair, values };
  return options.changeTrial?.(trial, random) ?? trial;
}

function verdictsOf(count, options) {
  const counts = { leak: 0, bounded: 0, inconclusive: 0 };
  for (let seed = 0; seed < count; seed++) counts[simulate(seed, options).verdict]++;
  return counts;
}

const RUNS = [
  ["in one run", [500]],
  ["resumed until settled", [30, 100, 250, 500, 1000]],
];

test.for(RUNS)(
  "of many audits with no leak, %s, few cry leak and most are bounded",
  SLOW,
  async ([, sizes], { annotate }) => {
    const counts = verdictsOf(AUDITS, { sizes });
    await annotate(JSON.stringify(counts));
    // At the level of 0.01, 18 or fewer in 1,000 happens 99.3% of the time.
    expect(counts.leak / AUDITS).toBeLessThanOrEqual(0.018);
    expect(counts.bounded / AUDITS).toBeGreaterThanOrEqual(0.9);
  },
);

test.for(RUNS)(
  "a true AUC of 0.65, %s, is never bounded",
  SLOW,
  async ([, sizes], { annotate }) => {
    const options = { shift: SHIFT_FOR_AUC_065, noise: NOISES[1] };
    const long = { ...options, trialsPerArm: 10_000, stopsEarly: false };
    expect(Math.abs(simulate(1, long).observables[0].auc - 0.65)).toBeLessThan(0.01);
    const counts = verdictsOf(AUDITS, { ...options, sizes });
    await annotate(JSON.stringify(counts));
    expect(counts.bounded).toBe(0);
  },
);

test("pairs find a leak that drift hides from the pooled arms", () => {
  const noise = (draw, progress) => draw + 300 * progress;
  const { verdict, observables } = simulate(0, { shift: 1, noise, stopsEarly: false });
  const [{ auc, ksP, pairedAuc }] = observables;
  expect([Math.abs(auc - 0.5) < 0.01, ksP > 0.5]).toEqual([true, true]);
  expect([verdict, pairedAuc > 0.7]).toEqual(["leak", true]);
});

test("a clear leak ends the run early, and the run counts as complete", () => {
  const { verdict, isComplete, boundaries } = simulate(0, { shift: 6 });
  expect([verdict, isComplete, boundaries[0].stoppedEarly]).toEqual(["leak", true, true]);
  expect(boundaries[0].trials.hit).toBeLessThan(30);
  expect(simulate(0, { shift: 6, stopsEarly: false }).boundaries[0].trials.hit).toBe(500);
});

test("resuming does not take back a leak that was found", () => {
  // Too few pairs for the sequential test, and then enough without a leak to drown them.
  const changeTrial = (trial) =>
    trial.arm === "hit" && trial.pair < 10
      ? { ...trial, values: { ...trial.values, "reply.cached": 9 } }
      : trial;
  const verdictAfter = (...sizes) =>
    simulate(0, { changeTrial, sizes, alwaysResumes: true }).verdict;
  expect([verdictAfter(10), verdictAfter(500)]).toEqual(["leak", "bounded"]);
  expect(verdictAfter(10, 500)).toBe("leak");
});

test("a hit that is reliably slower is a leak too", () => {
  expect(simulate(0, { shift: -1 }).verdict).toBe("leak");
});

test("too few trials are inconclusive, and the number given settles it", SLOW, () => {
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

test("a stream that was not running beside its request bounds nothing", () => {
  const changeTrial = (trial, random) => ({ ...trial, overlapped: random() < 0.7 });
  expect(simulate(0, { changeTrial }).boundaries[0]).toMatchObject({
    verdict: "inconclusive",
    reasons: [expect.stringContaining("the stream had ended")],
  });
});

test("several replicas that cannot be shown to be reached are never bounded", () => {
  expect([simulate(0).verdict, simulate(0, { header: { replicas: 4 } }).verdict]).toEqual([
    "bounded",
    "inconclusive",
  ]);
});
