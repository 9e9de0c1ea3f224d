// The engine is a double, because each request must end exactly when the test says.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { FakePlugin } from "../../testing/engines/fake-plugin.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { gatewayForTest, say, user } from "../../testing/gateway.ts";
import { streamOutcome, times } from "../../testing/load.ts";
import { SLOW } from "../../testing/slow.ts";
import { sglangYieldingPriority } from "../engines/http/wire/request/priority-scheduling.ts";

const startWithPlugin = (fields = { ordersByPriority: true }) =>
  startFakeEngine({ plugin: Object.assign(new FakePlugin(), fields) });

async function setUp(limits = {}, policy = {}, starting = startPacedEngine()) {
  const engine = await starting;
  const [model] = Object.values(modelsAt("vllm", [engine.url]));
  const gateway = await gatewayForTest({
    models: { ...modelsAt("vllm", [engine.url]), other: model },
    limits: { drainTimeoutMs: 100, maxQueueWaitMs: 60_000, ...limits },
    keys: [user("alice"), user("bob"), user("job", { policy: "nightly" })],
    policies: { default: policy, nightly: { priority: "batch" } },
  });
  const countOf = (state) => expect.poll(() => gateway.metric("open_requests", state));
  return { engine, gateway, countOf };
}

test("a request can lower its priority and never raise it, and is told which served", async () => {
  const { engine, gateway } = await setUp({}, {}, startWithPlugin());
  const raising = { service_tier: "priority", priority: -100 };
  const cases = [
    ["alice", {}, undefined, undefined],
    ["alice", raising, undefined, "default"],
    ["alice", { service_tier: "flex" }, 1, "flex"],
    ["job", {}, 1, "flex"],
    ["job", raising, 1, "flex"],
  ];
  for (const [index, [name, fields, sent, tier]] of cases.entries()) {
    const response = await gateway.post(name, { messages: say(`CUE${index}`), ...fields });
    expect((await response.json()).service_tier).toBe(tier);
    expect(response.headers.get("kvfence-priority")).toBe(sent ? "batch" : null);
    expect(engine.requestsWith(`CUE${index}`).at(-1).body.priority).toBe(sent);
  }
});

test(
  "an engine whose replies are padded is left to work in the order of arrival",
  SLOW,
  async () => {
    const { engine, gateway } = await setUp({}, { padding: { ttftMs: 10 } }, startWithPlugin());
    await gateway.chat("alice", say("padded"), { service_tier: "flex" });
    await gateway.chat("job", say("unpadded"));
    const sent = engine.requestsWith("padded").map(({ body }) => body.priority);
    expect(new Set(sent)).toEqual(new Set([undefined]));
  },
);

test.each(["maxRequests", "maxRequestsPerReplica"])(
  "with %s taken, requests wait, and batch work waits longest",
  async (limit) => {
    const { engine, gateway, countOf } = await setUp({ [limit]: 1 });
    const outcomes = [streamOutcome(gateway, "alice", "<hold>alice")];
    await expect.poll(() => engine.held.length).toBe(1);
    for (const name of ["job", "bob"]) {
      outcomes.push(streamOutcome(gateway, name, `<hold>${name}`));
      await countOf("queued").toBe(outcomes.length - 1);
    }
    const order = [];
    while (order.length < 3) {
      await expect.poll(() => engine.held.length).toBe(1);
      order.push(engine.held[0].label);
      engine.releaseAll();
    }
    expect(order).toEqual(["alice", "bob", "job"]);
    expect(await Promise.all(outcomes)).toEqual(["ok", "ok", "ok"]);
  },
);

test("a slow model's queue is bounded, and takes none of the places that another needs", async () => {
  const { engine, gateway, countOf } = await setUp({ maxRequests: 4, maxRequestsPerReplica: 1 });
  const outcomes = [streamOutcome(gateway, "alice", "<hold>")];
  await expect.poll(() => engine.held.length).toBe(1);
  outcomes.push(...times(2, () => streamOutcome(gateway, "alice", "<slow>")));
  await countOf("queued").toBe(2);
  expect(await streamOutcome(gateway, "alice", "<slow>")).toBe("too_many_requests");
  expect(await streamOutcome(gateway, "alice", "<slow>", { model: "other" })).toBe("ok");
  engine.releaseAll();
  expect(await Promise.all(outcomes)).toEqual(["ok", "ok", "ok"]);
  await countOf().toBe(0);
});

test.each([
  ["stock vLLM", () => startPacedEngine()],
  ["a plugin that does not say that it orders by priority", () => startWithPlugin({})],
])("%s is sent no priority", async (_, start) => {
  const { engine, gateway } = await setUp({}, {}, start());
  await gateway.chat("job", say("CUE"));
  expect(engine.requestsWith("CUE").map(({ body }) => body.priority)).toEqual([undefined]);
});

test("SGLang is sent a priority only if that puts a request behind those with none", () => {
  const flags = { enable_priority_scheduling: true, default_priority_value: 5 };
  const changes = [
    {},
    { schedule_low_priority_values_first: true },
    { default_priority_value: null },
    { enable_priority_scheduling: false },
  ];
  const sent = changes.map((change) => sglangYieldingPriority({ ...flags, ...change }));
  expect(sent).toEqual([4, 6, undefined, undefined]);
});
