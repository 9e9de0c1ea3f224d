// The engine is a double, because each request must end exactly when the test says.

import { expect, test } from "vitest";
import { modelsAt } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { configOf, gatewayForTest, say } from "../../testing/gateway.ts";
import { countsOf, endingOf, streamOutcome, times } from "../../testing/load.ts";
import { ManualClock } from "../../testing/manual-clock.ts";
import { SLOW } from "../../testing/slow.ts";
import { Cancellation } from "../core/cancellation.ts";
import { ANY_NEIGHBOURS } from "../identity/caller.ts";
import { Places } from "./places.ts";

const DEADLINE_MS = 1000;
const padding = { ttftMs: DEADLINE_MS };

async function setUp(limits = {}, policy = {}) {
  const engine = await startPacedEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    limits: { drainTimeoutMs: 100, maxQueueWaitMs: 60_000, ...limits },
    policies: { default: policy },
  });
  const outcomes = [];
  const ended = [];

  /** One at a time, so that their order of arrival is known. */
  async function send(...names) {
    for (const name of names) {
      const outcome = streamOutcome(gateway, name, `<hold>${name}`);
      outcomes.push(outcome.finally(() => ended.push(name)));
      await expect
        .poll(async () => (await gateway.metric("open_requests")) + ended.length)
        .toBe(outcomes.length);
    }
  }

  async function serveInTurn(count) {
    const order = [];
    while (order.length < count) {
      await expect.poll(() => engine.held.length).toBe(1);
      order.push(engine.held[0].label);
      engine.releaseAll();
    }
    return order.join(" ");
  }
  return { engine, gateway, send, serveInTurn, outcomes };
}

test("by default, a party runs 64 requests at once", async () => {
  const { engine, gateway } = await setUp();
  const outcomes = times(64, () => streamOutcome(gateway, "alice", "<hold>"));
  await expect.poll(() => engine.held.length).toBe(64);
  engine.releaseAll();
  expect(countsOf(await Promise.all(outcomes))).toEqual({ ok: 64 });
});

/** Queues requests for one place, holds each for its sender's time, and gives the order served. */
async function orderOf(names, holdMs = {}) {
  const clock = new ManualClock();
  const places = new Places(configOf({ limits: { maxRequests: 1 } }).limits, clock);
  const order = [];
  for (const name of names.split(" ")) {
    const tenant = name === "zoe" ? "globex" : "acme";
    const caller = { identity: { tenant }, principal: name, neighbours: ANY_NEIGHBOURS };
    Promise.resolve(places.enter(caller, new Cancellation(), "interactive")).then((leave) => {
      order.push(name);
      clock.after(holdMs[name] ?? 10, leave);
    });
  }
  await clock.advance(1000);
  return order.join(" ");
}

test("tenants take turns, and so do a tenant's users, whoever came first", async () => {
  expect(await orderOf("alice alice alice alice bob bob zoe zoe zoe")).toBe(
    "alice zoe bob zoe alice zoe bob alice alice",
  );
});

test("a tenant that holds its places for long waits until others have had as much time", async () => {
  expect(await orderOf("alice alice zoe zoe zoe zoe", { alice: 25 })).toBe(
    "alice zoe zoe zoe alice zoe",
  );
});

test.each([
  ["another tenant", "zoe"],
  ["another party of its tenant", "bob"],
])("a flood that fills the queue gives way to %s", async (_, name) => {
  const { send, serveInTurn, outcomes } = await setUp({ maxRequests: 1, maxQueuedRequests: 3 });
  await send("alice", "alice", "alice", "alice", name, "alice");
  expect(await serveInTurn(4)).toBe(`alice ${name} alice alice`);
  expect(await Promise.all(outcomes)).toEqual(["ok", "ok", "ok", "overloaded", "ok", "overloaded"]);
});

test("a party at its own limit holds up nobody else, and one that hangs up leaves the queue", async () => {
  const { gateway, send } = await setUp({ maxRequestsPerParty: 1 });
  await send("alice");
  const leaving = new AbortController();
  const queued = endingOf(
    gateway.post("alice", { messages: say("hi") }, { signal: leaving.signal }),
  );
  await expect.poll(() => gateway.metric("open_requests", "queued")).toBe(1);
  expect(await streamOutcome(gateway, "bob", "<slow>")).toBe("ok");
  leaving.abort();
  await queued;
  await expect.poll(() => gateway.metric("open_requests", "queued")).toBe(0);
});

test.each(["waits", "hangs up"])(
  "under padding, the place of a caller who %s comes back only at the deadline",
  async (manner) => {
    const { engine, gateway } = await setUp({ maxRequestsPerParty: 1 }, { padding });
    const leaving = new AbortController();
    const startMs = performance.now();
    const first = endingOf(
      gateway.post("alice", { messages: say("FIRST") }, { signal: leaving.signal }),
    );
    await expect.poll(() => engine.requestsWith("FIRST").length).toBe(1);
    if (manner === "hangs up") leaving.abort();
    void streamOutcome(gateway, "alice", "<hold>");
    await expect.poll(() => engine.held.length).toBe(1);
    expect(performance.now() - startMs).toBeGreaterThan(DEADLINE_MS - 5);
    await first;
  },
);

test(
  "under padding, unused tokens come back only at the deadline, and never after a hang-up",
  SLOW,
  async () => {
    const rate = { tokensPerMinute: 1, burstSeconds: 60_000 };
    const { engine, gateway } = await setUp({}, { padding, rate });
    const ask = (name, prompt, signal) =>
      endingOf(gateway.post(name, { messages: say(prompt), max_tokens: 700 }, { signal }));
    const leaving = new AbortController();
    const startMs = performance.now();
    void ask("alice", "<slow>");
    void ask("bob", "<hold>", leaving.signal);
    await expect.poll(() => engine.held.length + engine.requestsWith("<slow>").length).toBe(2);
    leaving.abort();

    await expect
      .poll(() => {
        void ask("alice", "SECOND");
        return engine.requestsWith("SECOND").length;
      })
      .toBeGreaterThan(0);
    expect(performance.now() - startMs).toBeGreaterThan(DEADLINE_MS - 5);
    await expect.poll(() => gateway.metric("open_requests")).toBe(0);
    expect((await ask("bob", "again")).outcome).toBe("rate_limited");
  },
);
