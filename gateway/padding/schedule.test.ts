import fc from "fast-check";
import { expect, test } from "vitest";
import { SYSTEM_CLOCK } from "../core/clock.ts";
import { coldMsAt } from "../fleet/cold-curve.ts";
import { ReleaseSchedule } from "./schedule.ts";

function duesOf(arrivals, intervalMs) {
  const schedule = new ReleaseSchedule(1000, 100, intervalMs);
  return arrivals.map((arrival) => schedule.dueAt(1000 + arrival) - 1000);
}

test("any two first tokens before the deadline give the same schedule, shifted or paced", () => {
  const firstToken = fc.integer({ min: 0, max: 100 });
  const gaps = fc.array(fc.integer({ min: 0, max: 50 }));
  const interval = fc.constantFrom(undefined, 5, 20);
  fc.assert(
    fc.property(firstToken, firstToken, gaps, interval, (hit, miss, later, intervalMs) => {
      const from = (first) =>
        [0, ...later].map((_, count) =>
          later.slice(0, count).reduce((sum, gap) => sum + gap, first),
        );
      const dues = duesOf(from(hit), intervalMs);
      expect(duesOf(from(miss), intervalMs)).toEqual(dues);
      expect(from(miss).every((arrival, index) => arrival <= dues[index])).toBe(true);
    }),
    { seed: 1, numRuns: 1000 },
  );
});

test("the whole stream moves, and an overrun waits for the next doubling", () => {
  expect(duesOf([10, 13, 30])).toEqual([100, 103, 120]);
  expect([101, 200, 201, 799].map((arrival) => duesOf([arrival])[0])).toEqual([200, 200, 400, 800]);
});

test("a paced stream keeps its beat, and a stall that it cannot absorb costs whole beats", () => {
  expect(duesOf([10, 11, 12, 35, 36, 95], 10)).toEqual([100, 110, 120, 130, 140, 190]);
});

test("a sleep never ends early, and ends at once when aborted", async () => {
  for (let index = 0; index < 50; index++) {
    const atMs = performance.now() + index / 7;
    await SYSTEM_CLOCK.sleepUntil(atMs, new AbortController().signal);
    expect(performance.now()).toBeGreaterThanOrEqual(atMs);
  }
  await expect(
    SYSTEM_CLOCK.sleepUntil(performance.now() + 1e9, AbortSignal.abort("gone")),
  ).rejects.toBe("gone");
});

test("cold times are interpolated, and grow faster than length past the last point", () => {
  const points = [100, 200].map((promptLength) => ({
    promptLength,
    firstTokenMs: promptLength / 10,
  }));
  expect([1, 150, 200].map((length) => coldMsAt(points, length))).toEqual([10, 15, 20]);
  expect(coldMsAt(points, 2000)).toBeGreaterThan(200);
});
