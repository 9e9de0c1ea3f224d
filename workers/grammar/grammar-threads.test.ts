import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { GrammarThreads } from "./grammar-threads.ts";

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Threads on simulated time, where a shape says how long each of its masks takes. */
function simulated() {
  const newRunner = vi.fn(() => ({ nextMask: ({ shape }) => sleep(shape.maskMs), close() {} }));
  const threads = new GrammarThreads(newRunner, () => Date.now());
  const startedMs = Date.now();
  /** Resolves with the time at which the reply ended. Each token takes the model 10 ms. */
  async function reply(path, maskMs, tokenCount) {
    const { signal } = new AbortController();
    const constraint = threads.constrain(path, { maskMs });
    for (let token = 0; token < tokenCount; token++) {
      await constraint.nextMask(signal);
      await sleep(10);
    }
    constraint.close();
    return Date.now() - startedMs;
  }
  return { reply, newRunner };
}

async function settle(...replies) {
  // Not all timers: a client that an earlier file loaded may keep one going for ever.
  await vi.advanceTimersByTimeAsync(300_000);
  return Promise.all(replies);
}

test("ten users of a tenant hold one thread, and another tenant does not wait for it", async () => {
  const { reply, newRunner } = simulated();
  const costly = Array.from({ length: 10 }, (_, user) => reply(["t", `${user}`], 10_000, 1));
  const [neighbourMs] = await settle(reply(["u", "zoe"], 1, 50), ...costly);
  expect(neighbourMs).toBeLessThan(1000);
  expect(newRunner).toHaveBeenCalledTimes(2);
});

test("after a long call its user sits out, until the others' replies end", async () => {
  const { reply } = simulated();
  const [bobMs, aliceMs] = await settle(
    reply(["t", "bob"], 10_000, 2),
    reply(["t", "alice"], 1, 50),
  );
  expect(aliceMs).toBeLessThan(11_000);
  expect(bobMs).toBeCloseTo(aliceMs + 10_010, -2);
});

test("sitting out lasts as long as the call did, and a user who is alone is spared it", async () => {
  const { reply } = simulated();
  const [aloneMs, bobMs] = await settle(
    reply(["u", "zoe"], 2000, 2),
    reply(["t", "bob"], 2000, 2),
    reply(["t", "alice"], 1, 1000),
  );
  expect(aloneMs).toBeCloseTo(4020, -2);
  expect(bobMs).toBeCloseTo(6010, -2);
});

test("an unused thread serves the next tenant, and there are never more than eight", async () => {
  const { reply, newRunner } = simulated();
  for (const tenant of ["t", "u"]) await settle(reply([tenant, "a"], 1, 1));
  expect(newRunner).toHaveBeenCalledTimes(1);
  await settle(...Array.from({ length: 20 }, (_, tenant) => reply([`${tenant}`, "a"], 1, 5)));
  expect(newRunner).toHaveBeenCalledTimes(8);
});
