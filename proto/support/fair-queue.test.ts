import { expect, test } from "vitest";
import { FairQueue } from "./fair-queue.ts";

/** Items are paths such as "tenant/user#2", where what follows the # is no part of the path. */
function simulated() {
  const clock = { nowMs: 0 };
  const queue = new FairQueue(() => clock.nowMs);
  const queuePathOf = (item) => item.split("#")[0].split("/");
  const add = (...items) => {
    for (const item of items) queue.add(queuePathOf(item), item);
  };
  const use = (item, ms) => {
    const end = queue.start(queuePathOf(item));
    clock.nowMs += ms;
    end();
  };
  const takeAll = () => Array.from({ length: queue.waitingIn() }, () => queue.take());
  return { clock, queue, add, use, takeAll };
}

test("equals take turns at each level, and one path's items keep their order", () => {
  const { add, takeAll } = simulated();
  add("t/a#1", "t/a#2", "t/b", "u/z#1", "u/z#2");
  expect(takeAll()).toEqual(["t/a#1", "u/z#1", "t/b", "u/z#2", "t/a#2"]);
});

test("whoever holds least goes first, whatever time it has used", () => {
  const { queue, add, use } = simulated();
  queue.start(["holder"]);
  use("heavy", 1000);
  add("holder", "heavy");
  expect(queue.take()).toBe("heavy");
});

test("time is remembered between requests, and a new user does not shed it", () => {
  const { add, use, takeAll } = simulated();
  use("t/a", 1000);
  add("t/b", "u/z#1", "u/z#2");
  expect(takeAll()).toEqual(["u/z#1", "u/z#2", "t/b"]);
});

test("time spent away earns no credit", () => {
  const { queue, add, use } = simulated();
  use("away", 10);
  for (let turn = 0; turn < 100; turn++) use("busy", 10);
  use("away", 30);
  add("away", "busy");
  expect(queue.take()).toBe("busy");
});

test("time is forgotten after a minute idle, but what is held is not", () => {
  const { clock, queue, add, use } = simulated();
  queue.start(["holder"]);
  use("heavy", 1000);
  clock.nowMs += 61_000;
  use("other", 0);
  add("heavy", "other");
  expect([queue.take(), queue.runningIn(["holder"])]).toEqual(["heavy", 1]);
});

test("an endless line of newcomers cannot starve one who was served before", () => {
  const { queue, add, use } = simulated();
  use("t/regular", 1000);
  add("t/regular");
  for (let second = 0; second < 130; second++) {
    add(`t/newcomer${second}`);
    use(queue.take(), 1000);
  }
  expect(queue.waitingIn(["t", "regular"])).toBe(0);
});

test("a path that may not run is passed over, and keeps its items", () => {
  const { queue, add } = simulated();
  add("t/a", "t/b");
  const mayRun = (path) => path[1] !== "a";
  expect([queue.take(mayRun), queue.take(mayRun), queue.take()]).toEqual(["t/b", undefined, "t/a"]);
});

test("counts follow items at every level, and removing twice changes nothing", () => {
  const { queue, add, takeAll } = simulated();
  add("t/a", "t/b", "u/z");
  queue.remove(["t", "a"], "t/a");
  queue.remove(["t", "a"], "t/a");
  expect([[], ["t"], ["t", "a"]].map((path) => queue.waitingIn(path))).toEqual([2, 1, 0]);
  expect(takeAll()).toEqual(["t/b", "u/z"]);
});

test("the newest item of the longest queue gives way, but only to a shorter queue", () => {
  const { queue, add } = simulated();
  add("t/a#1", "t/a#2", "t/a#3", "t/b", "u/z");
  expect(queue.displacedBy(["u", "z"])).toBe("t/a#3");
  expect(queue.displacedBy(["t", "b"])).toBe("t/a#3");
  expect(queue.displacedBy(["t", "a"])).toBeUndefined();
});
