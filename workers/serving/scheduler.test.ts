import { expect, test } from "vitest";
import { Scheduler } from "../../proto/support/scheduler.ts";
import { MemoryPlaces } from "./memory-places.ts";

/** Runs requests whose steps take simulated time, and returns each user's share of it. */
async function sharesOf(requests) {
  let nowMs = 0;
  const scheduler = new Scheduler(() => nowMs);
  const usedMs = {};
  const work = requests.map(async ({ path, stepMs }) => {
    const { signal } = new AbortController();
    while (nowMs < 20_000) {
      await scheduler.run(path, signal, async () => {
        nowMs += stepMs;
        usedMs[path[1]] = (usedMs[path[1]] ?? 0) + stepMs;
      });
    }
  });
  await Promise.all(work);
  return Object.fromEntries(Object.entries(usedMs).map(([user, ms]) => [user, ms / nowMs]));
}

const about = (share) => expect.closeTo(share, 1);

test("short decode steps get as much time as a neighbour's long prefill chunks", async () => {
  const requests = [
    { path: ["t", "bob"], stepMs: 250 },
    { path: ["t", "alice"], stepMs: 10 },
  ];
  expect(await sharesOf(requests)).toEqual({ alice: about(0.5), bob: about(0.5) });
});

test("more requests, end users or users gain no time", async () => {
  const paths = [
    ["t", "alice", "p"],
    ["u", "zoe", "p"],
    ...[1, 2, 3, 4].map((n) => ["t", "bob", `p${n}`]),
  ];
  const shares = await sharesOf(paths.map((path) => ({ path, stepMs: 20 })));
  expect(shares).toEqual({ zoe: about(0.5), alice: about(0.25), bob: about(0.25) });
});

test("time used by one request counts against its tenant's next", async () => {
  let nowMs = 0;
  const scheduler = new Scheduler(() => nowMs);
  const order = [];
  const run = (path, ms) =>
    scheduler.run(path, new AbortController().signal, async () => {
      nowMs += ms;
      order.push(path[0]);
    });
  await run(["heavy", "first user"], 1500);
  await Promise.all([run(["heavy", "second user"], 1), run(["light", "a"], 1)]);
  expect(order).toEqual(["heavy", "light", "heavy"]);
});

test("a request that is cancelled stops waiting at once", async () => {
  const scheduler = new Scheduler(() => 0);
  void scheduler.run(["t"], new AbortController().signal, () => new Promise(() => {}));
  const cancel = new AbortController();
  const waiting = scheduler.run(["u"], cancel.signal, async () => "ran");
  cancel.abort();
  await expect(waiting).rejects.toBe(cancel.signal.reason);
  expect(scheduler.queue.waitingIn()).toBe(0);
});

test.each([
  { flooders: ["bob"], newcomer: ["t", "alice"], held: [4, 256] },
  { flooders: ["bob", "carol", "dan"], newcomer: ["u", "zoe"], held: [6, 512] },
])("a flood from $flooders leaves $newcomer a place", async ({ flooders, newcomer, held }) => {
  const places = new MemoryPlaces(8, () => 0);
  const cancel = new AbortController();
  const flood = Array.from({ length: 900 }, (_, index) => {
    const signal = AbortSignal.any([cancel.signal]);
    const hold = () => new Promise((resolve) => signal.addEventListener("abort", resolve));
    return places
      .run(["t", flooders[index % flooders.length]], signal, hold)
      .catch((error) => error.code);
  });
  expect([places.runningCount, places.waitingCount]).toEqual(held);
  expect(await places.run(newcomer, cancel.signal, async () => "served")).toBe("served");
  expect(await flood.at(-1)).toBe("overloaded");

  cancel.abort();
  await Promise.all(flood);
  expect([places.runningCount, places.waitingCount]).toEqual([0, 0]);
});
