// The model and the clock are doubles here, so that times are exact. `kvfence bench lanes` times real ones.
import { syncBuiltinESMExports } from "node:module";
import { setImmediate } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { FreeRunning } from "../serving/free-running.ts";
import { partCostMs } from "../serving/step-costs.ts";
import { decode, emptyStore } from "../testing/sequences.ts";
import { LaneCycle } from "./lane-cycle.ts";
import { JITTER_MS, slotSizeFor } from "./slot-size.ts";
import { SlottedLane } from "./slotted-lane.ts";

const COSTS = { stepMs: 10, partMs: 1, tokenMs: 1, drawMs: 0, positionMs: 0, pairMs: 0 };
const SLOT_MS = 100;
const IDLE_TEXT = { isBusy: false, allow() {} };

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  syncBuiltinESMExports();
});

afterEach(() => {
  vi.useRealTimers();
  syncBuiltinESMExports();
});

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function runClockUntil(promise) {
  let isDone = false;
  const result = promise.finally(() => {
    isDone = true;
  });
  while (!isDone) {
    for (let turn = 0; turn < 4; turn++) await setImmediate();
    vi.advanceTimersToNextTimer();
  }
  return result;
}

/** Its steps take as long as their estimate, times `slowdown`. */
function modelRunner(slowdown = 1) {
  const costOf = ({ position, tokens }) =>
    partCostMs(COSTS, { position, tokenCount: tokens.length });
  return {
    async step(parts) {
      await sleep(slowdown * parts.reduce((sum, part) => sum + costOf(part), COSTS.stepMs));
      return parts.map(({ wantsToken }) => (wantsToken ? { token: 1 } : undefined));
    },
  };
}

function withLanes(runner = modelRunner()) {
  const size = slotSizeFor(COSTS, 1024, SLOT_MS);
  const lanes = [0, 1, 2].map(() => new SlottedLane(runner, { ...IDLE_TEXT }, 8, size));
  const timetable = new LaneCycle(lanes, size, (atMs) => sleep(atMs - performance.now()));
  return { timetable, own: lanes[1], other: lanes[2] };
}

function withoutLanes() {
  const timetable = new FreeRunning({ runner: modelRunner() }, 8);
  return { timetable, own: timetable, other: timetable };
}

/** What a tenant sees of one stream, while its neighbour sends prompts of these lengths. */
async function watch({ timetable, own, other }, neighbourLengths) {
  const store = emptyStore();
  const startedMs = performance.now();
  const events = [];
  const request = (lane, tenant, prompt, count, send) =>
    lane.deliver(
      (held) => decode(lane, store, { tenant, prompt, count, onToken: () => held("x") }),
      send,
    );
  const stream = request(own, "own", [1, 2, 3], 30, (text) => {
    events.push({ atMs: performance.now() - startedMs, tokenCount: text.length });
  });
  const neighbour = async () => {
    const cachedTokens = [];
    for (const length of neighbourLengths) {
      cachedTokens.push((await request(other, "other", Array(length).fill(7), 1)).cachedTokens);
    }
    return cachedTokens;
  };
  const [, cachedTokens] = await runClockUntil(Promise.all([stream, neighbour()]));
  await runClockUntil(timetable.stop());
  const bySlot = events.map(({ atMs, tokenCount }) => [Math.floor(atMs / SLOT_MS), tokenCount]);
  return { events, bySlot, cachedTokens };
}

test.each([
  ["a short prompt", [20], [0]],
  ["a long prompt", [600], [0]],
  ["a miss and then a hit", [100, 100], [0, 96]],
])("a stream feels a neighbour's %s only without lanes", async (_, lengths, cachedTokens) => {
  const quiet = await watch(withLanes(), []);
  const busy = await watch(withLanes(), lengths);
  expect(busy.cachedTokens).toEqual(cachedTokens);
  expect(busy.bySlot).toEqual(quiet.bySlot);

  const open = await watch(withoutLanes(), lengths);
  expect(open.bySlot).not.toEqual((await watch(withoutLanes(), [])).bySlot);
});

test("output leaves as the lane's own slots end, and an idle lane's slots stay idle", async () => {
  const rig = withLanes();
  const { events, bySlot } = await watch(rig, []);
  expect(bySlot).toEqual([1, 3, 5, 7, 9].map((slot) => [slot, 6]));
  for (const { atMs } of events) expect(atMs % SLOT_MS).toBeLessThanOrEqual(JITTER_MS);
  expect(rig.timetable.overruns).toEqual([0, 0, 0]);
});

test("the common lane has a slot once it is opened, used or not", async () => {
  const rig = withLanes();
  rig.timetable.openCommonLane();
  expect((await watch(rig, [])).bySlot.map(([slot]) => slot)).toEqual([1, 4, 7, 10, 13]);
});

test("steps that run slower than calibrated count as their own lane's overruns", async () => {
  const rig = withLanes(modelRunner(2));
  const { events } = await watch(rig, []);
  expect(events.reduce((sum, { tokenCount }) => sum + tokenCount, 0)).toBe(30);
  expect(rig.timetable.overruns).toEqual([0, expect.toSatisfy((count) => count > 0), 0]);
});

test("a slot that is too short for the smallest step at the end of the context is lengthened", () => {
  const costs = { ...COSTS, positionMs: 0.1 };
  const { budgetMs } = slotSizeFor(costs, 4096, 1);
  expect(budgetMs).toBeGreaterThan(
    partCostMs(costs, { position: 4096, tokenCount: 17 }) + costs.stepMs,
  );
});
