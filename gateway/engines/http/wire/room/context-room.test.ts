import { expect, test } from "vitest";
import { ContextRoom } from "./context-room.ts";

function roomOf(capacityTokens) {
  const timers = [];
  const room = new ContextRoom({ nowMs: () => 0, after: (_, task) => timers.push(task) });
  room.capacityTokens = capacityTokens;
  const running = new Map();
  function send(name, promptTokens, maxOutputTokens, path = [name]) {
    const controller = new AbortController();
    room
      .take({ promptTokens, maxOutputTokens, path: path ?? undefined }, controller.signal)
      .then((taken) => running.set(name, taken))
      .catch(() => {});
    return controller;
  }
  function end(name, isRunning = false) {
    running.get(name).release(isRunning);
    running.delete(name);
  }
  const names = () => new Promise(setImmediate).then(() => [...running.keys()]);
  return { send, end, names, timers };
}

test("a request waits until all that it could hold is free, and small ones do not pass it", async () => {
  const { send, end, names } = roomOf(2048);
  send("a", 330, 500);
  send("b", 100, 100);
  send("large", 1830, 10);
  send("c", 100, 500);
  expect(await names()).toEqual(["a", "b"]);
  end("a");
  expect(await names()).toEqual(["b", "large"]);
  end("large");
  expect(await names()).toEqual(["b", "c"]);
});

test("a reply with no limit runs alone, but for a probe, and a hang-up frees its room a little later", async () => {
  const { send, end, names, timers } = roomOf(2048);
  send("a", 330, undefined);
  const leaver = send("leaver", 10, 10);
  send("b", 10, 10);
  send("probe", 200, 1, null);
  send("long probe", 1800, 1, null);
  expect(await names()).toEqual(["a", "probe"]);
  leaver.abort();
  end("probe");
  end("a", true);
  expect(await names()).toEqual([]);
  timers[0]();
  expect((await names()).sort()).toEqual(["b", "long probe"]);
});
