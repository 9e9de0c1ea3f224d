// @module-tag heavy
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { trafficOf } from "./command.ts";
import { hardwareOf } from "./hardware.ts";
import { jsonLines } from "./logs/testing/sample-logs.ts";
import { planOf } from "./plan.ts";
import { rowsOf, trafficOfSeed, trueFleetOf } from "./testing/known-fleet.ts";

const cases = Array.from({ length: 20 }, (_, index) => {
  const traffic = trafficOfSeed(index + 1);
  return { traffic, truth: trueFleetOf(traffic) };
});

const median = (values) => values.toSorted((left, right) => left - right)[values.length / 2];

test.for([
  { shows: "lengths and sessions", hasText: false, hasSessions: true },
  { shows: "lengths alone", hasText: false, hasSessions: false },
])("from $shows, the range holds the true fleet of 18 logs in 20", async (kept, { annotate }) => {
  const results = [];
  for (const { traffic, truth } of cases) {
    const trace = join(scratchFolder({ log: jsonLines(rowsOf(traffic, kept)) }), "log");
    const flags = { ...traffic.machine, trace };
    const hardware = await hardwareOf(flags);
    const plan = planOf((await trafficOf(flags, hardware)).traffic, hardware, flags);
    const [low, high] = plan.gpusRange;
    const { gpus } = plan.choices.find(({ name }) => name === plan.recommended);
    const uncached = plan.designs.find(({ name }) => name === "none").gpus;
    results.push({ truth, gpus, low, high, uncached });
  }
  const heldCount = results.filter(({ low, high, truth }) => low <= truth && truth <= high).length;
  const widths = results.map(({ low, high }) => high / low);
  const errors = results.map(({ gpus, truth }) => Math.abs(gpus / truth - 1));
  const figures = {
    heldCount,
    width: median(widths),
    widest: Math.max(...widths),
    error: median(errors),
  };
  const lines = results.map(
    (one) => `${one.truth}: ${one.gpus} (${one.low}-${one.high}) ${one.uncached}`,
  );
  await annotate(
    `${JSON.stringify(figures)} truth: answer (range) with no cache; ${lines.join("; ")}`,
  );
  expect(heldCount).toBeGreaterThanOrEqual(18);
  // A range that holds everything is no answer.
  expect(figures.width).toBeLessThanOrEqual(4);
});
