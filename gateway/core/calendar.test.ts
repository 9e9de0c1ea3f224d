import { expect, test } from "vitest";
import { Calendar, SETTLING_MS } from "./calendar.ts";

const START_MS = Date.parse("2027-06-01");
const YEAR_MS = 365 * 86_400_000;

function machine(errorMs = 0) {
  const clock = { elapsedMs: 0, errorMs, trueMs: () => START_MS + clock.elapsedMs };
  const calendar = new Calendar(
    () => clock.trueMs() + clock.errorMs,
    () => clock.elapsedMs,
  );
  function run(durationMs) {
    for (let left = durationMs; left > 0; left -= 1000) {
      calendar.nowMs();
      clock.elapsedMs += 1000;
    }
    return calendar.nowMs() - clock.trueMs();
  }
  return { clock, calendar, run };
}

test.for([YEAR_MS, -YEAR_MS])("a passing jump of %d ms is ignored", (errorMs) => {
  const { clock, calendar, run } = machine();
  run(SETTLING_MS);
  clock.errorMs = errorMs;
  expect([run(SETTLING_MS - 1000), calendar.isSettled]).toEqual([0, false]);
  clock.errorMs = 0;
  expect([run(1000), calendar.isSettled]).toEqual([0, true]);
});

test("a small step is followed at once, and a lasting jump in the end", () => {
  const { clock, run } = machine();
  run(2 * SETTLING_MS);
  clock.errorMs = 500;
  expect(run(0)).toBe(500);
  clock.errorMs = YEAR_MS;
  expect(run(SETTLING_MS)).toBe(YEAR_MS);
});

test("a machine that sleeps again and again does not stay in the past", () => {
  const { clock, calendar, run } = machine();
  run(SETTLING_MS);
  for (let wakes = 0; wakes < 2; wakes++) {
    clock.errorMs += 3_600_000;
    run(0.6 * SETTLING_MS);
  }
  expect([run(0), calendar.isSettled]).toEqual([clock.errorMs, false]);
});

test("a process that starts on a wrong clock may delete nothing by it, and soon recovers", () => {
  const { clock, calendar, run } = machine(YEAR_MS);
  run(5000);
  expect(calendar.isSettled).toBe(false);
  clock.errorMs = 0;
  expect([run(30_000), calendar.isSettled]).toEqual([0, false]);
});
