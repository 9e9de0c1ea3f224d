// The engine is simulated here, so that saturation can be tried thousands of times with no waiting.
import { expect, test } from "vitest";
import { seededRandom } from "../../../../../proto/support/seeded-random.ts";
import { SLOW } from "../../../../../testing/slow.ts";
import { runProbe } from "./cache-probe.ts";

const RUNS = 1000;

function simulatedEngine(
  { honoursSalt, hasCounters, evictionRate = 0, meanQueueMs = 0, fixedMs = 5 },
  random,
) {
  const cache = new Set();
  return async (domain, text) => {
    if (random() < evictionRate) cache.clear();
    const key = honoursSalt ? domain + text : text;
    const promptTokens = 30 + text.split(" ").length;
    const cachedTokens = cache.has(key) ? promptTokens - 1 : 0;
    cache.add(key);
    const elapsedMs =
      fixedMs + 0.1 * (promptTokens - cachedTokens) - meanQueueMs * Math.log(1 - random());
    return { elapsedMs, promptTokens, cachedTokens: hasCounters ? cachedTokens : undefined };
  };
}

async function outcomesOf(engine, count, hasLeaked = false) {
  const random = seededRandom(1);
  const tally = {};
  for (let run = 0; run < count; run++) {
    const options = { lengthsInWords: [64, 256], hasLeaked };
    const { outcome } = await runProbe(simulatedEngine(engine, random), options);
    tally[outcome] = (tally[outcome] ?? 0) + 1;
  }
  return tally;
}

test.each([true, false])(
  "on a quiet engine it is always right, with counters: %s",
  async (hasCounters) => {
    expect(await outcomesOf({ honoursSalt: true, hasCounters }, 50)).toEqual({ isolated: 50 });
    expect(await outcomesOf({ honoursSalt: false, hasCounters }, 50)).toEqual({ leaks: 50 });
  },
);

test.each([
  { hasCounters: true, evictionRate: 0.2, meanQueueMs: 50 },
  { hasCounters: true, evictionRate: 0.5, meanQueueMs: 50 },
  { hasCounters: true, evictionRate: 0.9, meanQueueMs: 50 },
  { hasCounters: false, evictionRate: 0, meanQueueMs: 10 },
  { hasCounters: false, evictionRate: 0.5, meanQueueMs: 200 },
])(
  "saturation %j accuses no honest engine, and seldom clears a leaking one",
  SLOW,
  async (load) => {
    expect((await outcomesOf({ ...load, honoursSalt: true }, RUNS)).leaks).toBeUndefined();
    expect(
      (await outcomesOf({ ...load, honoursSalt: false }, RUNS)).isolated ?? 0,
    ).toBeLessThanOrEqual(2);
    expect(
      (await outcomesOf({ ...load, honoursSalt: false }, RUNS, true)).isolated,
    ).toBeUndefined();
  },
);

test("a long round trip does not hide a leak", async () => {
  expect(await outcomesOf({ honoursSalt: false, hasCounters: false, fixedMs: 150 }, 5)).toEqual({
    leaks: 5,
  });
});

test("counters show the leak of two caches that take turns, however unclear their timing is", async () => {
  const random = seededRandom(1);
  const outcomes = new Set();
  for (let run = 0; run < 100; run++) {
    const load = { honoursSalt: false, hasCounters: true, meanQueueMs: 50 };
    const ranks = [simulatedEngine(load, random), simulatedEngine(load, random)];
    let sentCount = 0;
    const send = (domain, text) => ranks[sentCount++ % 2](domain, text);
    outcomes.add((await runProbe(send, { lengthsInWords: [64, 256], hasLeaked: false })).outcome);
  }
  expect([...outcomes]).toEqual(["leaks"]);
});
