import fc from "fast-check";
import { expect, test } from "vitest";
import { BEAT_MS } from "../../proto/config/padding.ts";
import { coldMsAt } from "../fleet/cold-curve.ts";
import { ReleaseSchedule } from "./schedule.ts";

function duesOf(arrivals, intervalMs, phase = 0) {
  const schedule = new ReleaseSchedule({ startMs: 1000, deadlineMs: 100, intervalMs, phase });
  return arrivals.map((arrival) => schedule.dueAt(1000 + arrival) - 1000);
}

test("any two first tokens before the deadline give the same schedule, shifted or paced", () => {
  const firstToken = fc.integer({ min: 0, max: 100 });
  const gaps = fc.array(fc.integer({ min: 0, max: 50 }));
  const interval = fc.constantFrom(undefined, 5, 20);
  const anyPhase = fc.nat(63).map((step) => step / 64);
  fc.assert(
    fc.property(
      firstToken,
      firstToken,
      gaps,
      interval,
      anyPhase,
      (hit, miss, later, intervalMs, phase) => {
        const from = (first) =>
          [0, ...later].map((_, count) =>
            later.slice(0, count).reduce((sum, gap) => sum + gap, first),
          );
        const dues = duesOf(from(hit), intervalMs, phase);
        expect(duesOf(from(miss), intervalMs, phase)).toEqual(dues);
        expect(from(miss).every((arrival, index) => arrival <= dues[index])).toBe(true);
      },
    ),
    { seed: 1, numRuns: 1000 },
  );
});

test("the whole stream moves, and an overrun waits for the next doubling", () => {
  expect(duesOf([10, 13, 30, 31, 95])).toEqual([100, 120, 120, 140, 200]);
  expect([101, 200, 201, 799].map((arrival) => duesOf([arrival])[0])).toEqual([200, 200, 400, 800]);
});

test("a paced stream keeps its beat, and a stall that it cannot absorb costs whole beats", () => {
  expect(duesOf([10, 11, 12, 35, 36, 95], 10)).toEqual([100, 110, 120, 130, 140, 190]);
});

test("the phase delays the first event by less than a beat, and the beats with it", () => {
  expect(duesOf([10, 13, 35, 36], undefined, 0.25)).toEqual([105, 125, 125, 145]);
  expect(duesOf([10, 13, 14], 10, 0.25)).toEqual([105, 115, 125]);
});

/** The share of phases in which an observer sees any difference between two replies. */
function shareToldApart(hit, miss, intervalMs) {
  const phases = Array.from({ length: 1000 }, (_, step) => (step + 0.5) / 1000);
  const seen = (arrivals, phase) => duesOf(arrivals, intervalMs, phase).join();
  return phases.filter((phase) => seen(hit, phase) !== seen(miss, phase)).length / phases.length;
}

test("no difference in pace shows within the first beat", () => {
  expect(shareToldApart([5, 9, 14, 5 + BEAT_MS], [60, 60, 61, 62])).toBe(0);
});

test.each([undefined, 10])(
  "0.1 ms of pace shows in few replies, wherever it falls among the beats, with interval %s",
  (intervalMs) => {
    const shares = Array.from({ length: 81 }, (_, step) => 40 + step / 4).map((spanMs) =>
      shareToldApart([5, 5 + spanMs + 0.1], [60, 60 + spanMs], intervalMs),
    );
    expect(Math.min(...shares)).toBeGreaterThan(0);
    expect(Math.max(...shares)).toBeLessThan(0.11 / (intervalMs ?? BEAT_MS));
  },
);

test("cold times are interpolated, and grow faster than length past the last point", () => {
  const points = [100, 200].map((promptLength) => ({
    promptLength,
    firstTokenMs: promptLength / 10,
  }));
  expect([1, 150, 200].map((length) => coldMsAt(points, length))).toEqual([10, 15, 20]);
  expect(coldMsAt(points, 2000)).toBeGreaterThan(200);
});
