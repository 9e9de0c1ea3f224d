import { expect, test } from "vitest";
import { ManualClock } from "../../testing/manual-clock.ts";
import { Cancellation } from "./cancellation.ts";
import { SYSTEM_CLOCK } from "./clock.ts";
import { Sleepers, TICK_MS } from "./sleepers.ts";

function setUp() {
  const clock = new ManualClock();
  const rings = [];
  let cancel;
  const alarmFor = (ring) => ({
    set(atMs) {
      cancel?.();
      if (!Number.isFinite(atMs)) return;
      cancel = clock.after(atMs - clock.nowMs(), () => {
        rings.push(clock.nowMs());
        ring();
      });
    },
  });
  const sleepers = new Sleepers(() => clock.nowMs(), alarmFor);
  const wokenAt = (atMs, signal = new Cancellation()) =>
    sleepers.sleepUntil(atMs, signal).then(
      () => clock.nowMs(),
      (reason) => reason,
    );
  return { clock, rings, wokenAt };
}

test("a wait ends at the same moment whenever it began", async () => {
  const { clock, wokenAt } = setUp();
  const waits = [];
  for (const pauseMs of [0, 3.25, 45.5, 1.75]) {
    await clock.advance(pauseMs);
    waits.push(wokenAt(50.25));
  }
  await clock.advance(100);
  expect(await Promise.all(waits)).toEqual([52, 52, 52, 52]);
});

test("many waits, in any order, cost one ring for each tick and none is early", async () => {
  const { clock, rings, wokenAt } = setUp();
  const times = Array.from({ length: 1000 }, (_, index) => 1 + ((index * 37) % 152) / 8);
  const waits = times.toReversed().map(async (atMs) => (await wokenAt(atMs)) - atMs);
  await clock.advance(100);
  const lateness = await Promise.all(waits);
  expect(lateness.filter((lateMs) => lateMs < 0 || lateMs >= TICK_MS)).toEqual([]);
  expect([rings.length, clock.pendingCount]).toEqual([20 / TICK_MS, 0]);
});

test("an abort ends only its own wait, and the last one turns the alarm off", async () => {
  const { clock, wokenAt } = setUp();
  const signal = new Cancellation();
  const waits = [wokenAt(4, signal), wokenAt(10, signal), wokenAt(10)];
  signal.abort("gone");
  await clock.advance(20);
  expect(await Promise.all(waits)).toEqual(["gone", "gone", 10]);

  const last = new Cancellation();
  const wait = wokenAt(1e9, last);
  last.abort("gone");
  expect([await wait, await wokenAt(1e9, last), clock.pendingCount]).toEqual(["gone", "gone", 0]);
});

test("the system's alarm never rings a sleep early, and can be brought forward", async () => {
  const signal = new Cancellation();
  const distant = SYSTEM_CLOCK.sleepUntil(performance.now() + 1e9, signal);
  for (let index = 0; index < 50; index++) {
    const atMs = performance.now() + index / 7;
    await SYSTEM_CLOCK.sleepUntil(atMs, signal);
    expect(performance.now()).toBeGreaterThanOrEqual(atMs);
  }
  signal.abort("gone");
  await expect(distant).rejects.toBe("gone");
});
