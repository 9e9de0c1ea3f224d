// @module-tag slow
import { expect, test } from "vitest";
import { runCliProcess } from "../../testing/cli.ts";

async function run(scenario, flags) {
  const args = ["bench", "load", scenario, ...flags.split(" "), "--json"];
  const { status, stdout, stderr } = await runCliProcess(args);
  expect(status, stderr + stdout).toBe(0);
  const report = JSON.parse(stdout);
  expect(report.schemaVersion).toBe(1);
  return report.scenarios[scenario];
}

test("streams holds every stream open", async () => {
  const figures = await run("streams", "--streams 20 --seconds 1");
  expect(figures).toMatchObject({ openCount: 20, failures: {} });
  expect(figures.peakBytes).toBeGreaterThan(0);
});

test.each([
  ["domains", [10, 100]],
  ["prompts", [1, 100]],
])("%s uses all of them before it measures", async (scenario, counts) => {
  const { sizes } = await run(scenario, `--${scenario} 100 --requests 50 --rounds 1`);
  expect(sizes).toMatchObject(counts.map((count) => ({ count, outcomes: { ok: 150 } })));
});

test("soak samples memory under mixed traffic", async () => {
  const { outcomes, samples, slopeBytesPerMinute } = await run("soak", "--minutes 0.03");
  expect(outcomes.ok).toBeGreaterThan(0);
  expect(samples.length).toBeGreaterThan(1);
  expect(slopeBytesPerMinute).toBeTypeOf("number");
});

test("neighbour serves the polite caller in every condition", async () => {
  const { conditions } = await run("neighbour", "--seconds 1 --rounds 2");
  expect(conditions.map(({ outcomes }) => Object.keys(outcomes))).toEqual(Array(4).fill(["ok"]));
  expect(conditions[0].p99OverAlone).toBe(1);
});

// gateway/limits/lockout.test.ts has the other tricks, without a gateway process for each.
test("lockout serves the neighbour beside the tricks that are asked for", async () => {
  const { tricks } = await run("lockout", "--seconds 1 --rounds 1 --trick streams");
  expect(tricks.map(({ beside }) => Object.keys(beside.outcomes))).toEqual([["ok"], ["ok"]]);
  for (const { beside } of tricks) expect(beside.noisyOutcomes).not.toEqual({});
});

test("stalls has its body served, and times the gateway's longest turn", async () => {
  const { bodies } = await run("stalls", "--rounds 1 --trick ids");
  expect(bodies).toMatchObject([{ name: "token ids", failureCount: 0 }]);
  expect(bodies[0].worstMs).toBeTypeOf("number");
});

test("overload accounts for each phase", async () => {
  const { phases } = await run("overload", "--seconds 1");
  expect(phases.map(({ load }) => load)).toEqual([1, 3, 1, 0.5]);
  expect(phases[0].outcomes.ok).toBeGreaterThan(0);
});

test("keys swaps the keys file under streams, and none is cut", async () => {
  expect(await run("keys", "--keys 200 --rounds 1")).toMatchObject({
    changedCount: 20,
    cutStreams: 0,
  });
});

test("priority serves the flood as well as the people beside it", async () => {
  const { conditions } = await run("priority", "--seconds 1 --rounds 1");
  const floods = conditions.map(({ noisyOutcomes }) => Object.keys(noisyOutcomes));
  expect(floods).toEqual([[], ["ok"], ["ok"]]);
});
