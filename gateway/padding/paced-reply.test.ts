// These tests check only that nothing is early, which no slow machine can break. The engine is a
// double where a test must choose when it answers.

import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { eventsOf, freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const CUE = "a-callers-words";
const messages = say(CUE);
const DEADLINE_MS = 600;

const padded = (padding, scope = "shared") => ({
  policies: { default: { scope, padding }, open: { scope } },
  keys: [user("alice"), user("bob"), user("unpadded", { policy: "open" })],
});

async function setUp(padding = { ttftMs: DEADLINE_MS }, config = {}, behaviour = {}) {
  const engine = await startFakeEngine(behaviour);
  return {
    engine,
    gateway: await gatewayForTest({
      models: modelsAt("vllm", [engine.url]),
      ...padded(padding),
      ...config,
    }),
  };
}

async function timed(gateway, body, options) {
  const startedMs = performance.now();
  const response = await gateway.post("alice", body, options);
  const headersMs = performance.now() - startedMs;
  const text = await response.text();
  return { response, text, headersMs, endMs: performance.now() - startedMs };
}

test("on the worker, a hit is real, waits for a deadline by tokens, and shows no counter", async () => {
  const gateway = await gatewayForTest(padded({ ttftMs: 300, perPromptTokenMs: 1 }));
  const prompt = freshText(300);
  const usage = { max_tokens: 2, stream_options: { include_usage: true } };
  for (const stream of [false, true]) {
    for (const [body, path] of [[{ messages: say(prompt) }], [{ prompt }, "/v1/completions"]]) {
      const { text, headersMs } = await timed(gateway, { ...body, ...usage, stream }, { path });
      expect(headersMs).toBeGreaterThanOrEqual(300 + Number(/"prompt_tokens":(\d+)/.exec(text)[1]));
      expect(text).not.toContain("cached");
    }
  }
  expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(550);

  expect((await gateway.chat("unpadded", say(prompt))).cached).toBe(0);
  expect((await gateway.chat("unpadded", say(prompt))).cached).toBeGreaterThan(290);
});

test("a paced stream takes a beat for each event", SLOW, async () => {
  const { engine, gateway } = await setUp({ ttftMs: DEADLINE_MS, tokenIntervalMs: 100 });
  engine.script(CUE, (response) =>
    response.end(sse(delta({ content: "a" })).repeat(4) + sse(delta({}, "stop"))),
  );
  expect((await timed(gateway, { messages, stream: true })).endMs).toBeGreaterThanOrEqual(
    DEADLINE_MS + 400,
  );
});

test("an engine's error waits for the deadline too", SLOW, async () => {
  const { engine, gateway } = await setUp();
  engine.script(CUE, (response) => response.writeHead(400).end());
  const { response, headersMs } = await timed(gateway, { messages, stream: true });
  expect([response.status, headersMs >= DEADLINE_MS]).toEqual([400, true]);
});

test("a request that fails on one replica is padded again on the next", SLOW, async () => {
  const engines = [await startFakeEngine(), await startFakeEngine()];
  const models = modelsAt(
    "vllm",
    engines.map(({ url }) => url),
  );
  const gateway = await gatewayForTest({ models, ...padded({ ttftMs: 200 }) });
  let attemptCount = 0;
  for (const engine of engines) {
    engine.script(CUE, (response) =>
      attemptCount++ === 0 ? response.writeHead(500).end() : response.end(sse(delta({}, "stop"))),
    );
  }
  const { response, headersMs } = await timed(gateway, { messages });
  expect([response.status, attemptCount, headersMs >= 400]).toEqual([200, 2, true]);
});

test("tokens that complete no character each take a step", SLOW, async () => {
  const { engine, gateway } = await setUp({ auto: true }, {}, { msPerToken: 6 });
  const [text, silent] = [sse(delta({ content: "a" })), sse(delta({ content: "" }))];
  engine.script(CUE, (response) =>
    response.end(text + silent.repeat(100) + text + sse(delta({}, "stop"))),
  );
  expect((await timed(gateway, { messages })).endMs).toBeGreaterThan(100 * 5);
});

test("with its engine down, a long prompt gets a 503 like any other", async () => {
  const { engine, gateway } = await setUp({ ttftMs: 100, perPromptTokenMs: 10 });
  await engine.close();
  await expect.poll(() => gateway.statusOf("/readyz")).toBe(503);
  expect((await gateway.post("alice", { messages: say(freshText(100_000)) })).status).toBe(503);
});

test("an overrun is released at twice the deadline, counted and logged", SLOW, async () => {
  const { engine, gateway } = await setUp();
  engine.script(CUE, (response) =>
    sleep(DEADLINE_MS + 50).then(() => response.end(sse(delta({}, "stop")))),
  );
  expect((await timed(gateway, { messages })).headersMs).toBeGreaterThanOrEqual(2 * DEADLINE_MS);
  expect(await gateway.metric("padding_total", "overrun")).toBe(1);
  expect(gateway.logs.filter(({ msg }) => msg.includes("overran"))).toHaveLength(1);
});

test("a hit waits as long as a miss would, where that is past a fixed deadline", SLOW, async () => {
  const { gateway } = await setUp({ ttftMs: 50 }, {}, { msPerUncachedCharacter: 0.1 });
  const body = { messages: say(freshText(4000)) };
  await timed(gateway, body);
  expect((await timed(gateway, body)).headersMs).toBeGreaterThan(400);
  expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(4000);
});

test("an auto deadline makes a hit wait longer than a miss takes", SLOW, async () => {
  const { gateway } = await setUp({ auto: true }, {}, { msPerUncachedCharacter: 0.1 });
  const body = { messages: say(freshText(3000)) };
  await timed(gateway, body);
  expect((await timed(gateway, body)).headersMs).toBeGreaterThan(300);
  expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(3000);
});

test.each([false, true])(
  "a hit keeps its place on the replica until the deadline, hanging up: %s",
  async (hangsUp) => {
    const { engine, gateway } = await setUp(
      { ttftMs: 1500 },
      { limits: { maxRequestsPerReplica: 1 } },
    );
    const cancel = new AbortController();
    const startedMs = performance.now();
    const first = gateway.post("alice", { messages }, { signal: cancel.signal }).catch(() => {});
    await expect.poll(() => engine.requestsWith(CUE).length).toBe(1);
    if (hangsUp) cancel.abort();
    await expect.poll(async () => (await gateway.post("unpadded", { messages })).status).toBe(200);
    expect(performance.now() - startedMs).toBeGreaterThan(1490);
    await first;
  },
);

test("held output is bounded", SLOW, async () => {
  const { engine, gateway } = await setUp(undefined, { limits: { maxReplyBytes: 10_000 } });
  engine.script(CUE, (response) =>
    response.write(sse(delta({ content: "x".repeat(1000) })).repeat(100)),
  );
  const events = await eventsOf(await gateway.post("alice", { messages, stream: true }));
  expect(events.length).toBeLessThan(15);
  expect(events.at(-1).error.code).toBe("reply_too_large");
});

test(
  "an engine with no isolation serves padded keys only if no unpadded key could time them",
  SLOW,
  async () => {
    const statusWith = async (config) => {
      const { gateway } = await setUp(undefined, config, { honoursSalt: false });
      return (await gateway.post("alice", { messages })).status;
    };
    expect([
      await statusWith({ keys: [user("alice"), user("bob")] }),
      await statusWith({}),
    ]).toEqual([200, 503]);
  },
);
