// One caller against the rest, under default limits. The engine is a double, so that it can hold streams open.

import { expect, test } from "vitest";
import { modelsAt, sse } from "../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../testing/engines/paced-engine.ts";
import { finishChunk, textChunk } from "../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { endingOf, streamOutcome, times } from "../../testing/load.ts";
import { SLOW } from "../../testing/slow.ts";
import { rawConnection } from "../../testing/tcp.ts";

const MEBIBYTE = 1024 * 1024;
const KEYS = [user("alice"), user("bob"), user("carol"), user("zoe", { tenant: "globex" })];

async function setUp(changes = {}, limits = {}) {
  const engine = await startPacedEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { healthIntervalMs: 1000 }),
    limits: { drainTimeoutMs: 100, ...limits },
    keys: KEYS,
    ...changes,
  });
  return { engine, gateway };
}

async function startUpload(gateway, name, declaredBytes, body = "") {
  const { socket } = await rawConnection(gateway.url);
  const head = ["POST /v1/chat/completions HTTP/1.1", "host: test"];
  head.push(`authorization: Bearer ${keyOf(name)}`, `content-length: ${declaredBytes}`);
  socket.write(`${head.join("\r\n")}\r\n\r\n`);
  await new Promise((resolve) => socket.write(body, resolve));
}

// The defaults' proportions, at a sixty-fourth of their size.
const SMALL = { maxRequests: 64, maxRequestsPerReplica: 32 };

async function fillSeats(engine, gateway) {
  const refused = [];
  times(32, async () => refused.push(await streamOutcome(gateway, "alice", "<hold>")));
  const queuedCount = () => gateway.metric("open_requests", "queued");
  await expect
    .poll(async () => engine.held.length + refused.length + (await queuedCount()))
    .toBe(32);
}

test("a user who opens as many streams as a replica has seats leaves room for everyone else", async () => {
  const { engine, gateway } = await setUp({}, SMALL);
  await fillSeats(engine, gateway);
  expect(await streamOutcome(gateway, "zoe", "<slow>")).toBe("ok");
  expect(await streamOutcome(gateway, "bob", "<slow>")).toBe("ok");
});

test.each([
  ["a tenant that is alone", { keys: KEYS.slice(0, 3) }, {}],
  ["tenantShare: 1", {}, { tenantShare: 1 }],
])("%s keeps every seat", async (_, changes, limits) => {
  const { engine, gateway } = await setUp(changes, { ...SMALL, ...limits });
  await fillSeats(engine, gateway);
  expect(engine.held).toHaveLength(32);
});

test("two users who send only headers take no more than their tenant's places", async () => {
  const { gateway } = await setUp({}, { ...SMALL, maxQueueWaitMs: 60_000 });
  await Promise.all(times(96, (index) => startUpload(gateway, ["alice", "bob"][index % 2], 100)));
  await expect.poll(() => gateway.metric("open_requests")).toBe(96);
  expect(await gateway.metric("open_requests", "running")).toBe(32);
  expect(await streamOutcome(gateway, "zoe", "<slow>")).toBe("ok");
});

test("two users who stop their uploads a byte short take no more than their tenant's bytes", async () => {
  const limits = { maxBufferedBytes: 4 * MEBIBYTE, maxBodyBytes: MEBIBYTE / 8 };
  const { gateway } = await setUp({}, limits);
  const almostAll = Buffer.alloc(limits.maxBodyBytes - 1, " ");
  for (const name of times(32, (index) => ["alice", "bob"][index % 2])) {
    await startUpload(gateway, name, limits.maxBodyBytes, almostAll);
  }
  const settledCount = async () =>
    (await gateway.metric("buffered_bytes")) / almostAll.length +
    ((await gateway.metric("refusals_total")) ?? 0);
  await expect.poll(settledCount).toBe(32);
  expect(await streamOutcome(gateway, "zoe", `<slow> ${"x".repeat(100_000)}`)).toBe("ok");
});

test("a prompt that is too long to be padded gives back what it held at once", async () => {
  const padding = { ttftMs: 10, perPromptTokenMs: 100 };
  const { gateway } = await setUp({ policies: { default: { padding } } });
  const { outcome } = await endingOf(gateway.post("alice", { messages: say("x".repeat(20_000)) }));
  expect(outcome).toBe("context_length_exceeded");
  await expect.poll(() => gateway.metric("open_requests"), { timeout: 10_000 }).toBe(0);
  expect(await gateway.metric("buffered_bytes")).toBe(0);
});

test(
  "a padded stream that is dropped before its end is charged for what it was given",
  SLOW,
  async () => {
    const rate = { tokensPerMinute: 5, burstSeconds: 60_000 };
    const { engine, gateway } = await setUp({
      policies: { default: { rate, padding: { ttftMs: 50 } } },
    });
    engine.script("LONG", (response) => response.write(sse(textChunk("word")).repeat(3000)));

    async function takeAndDrop() {
      const response = await gateway.post("alice", { messages: say("LONG"), stream: true });
      let text = "";
      for await (const chunk of response.ok
        ? response.body.pipeThrough(new TextDecoderStream())
        : []) {
        text += chunk;
        if (text.split("word").length > 3000) break;
      }
      await expect.poll(() => gateway.metric("open_requests")).toBe(0);
      return response.status;
    }
    expect([await takeAndDrop(), await takeAndDrop(), await takeAndDrop()]).toEqual([
      200, 200, 429,
    ]);
  },
);

test.each([
  ["at the top", (keys) => keys],
  [
    "in a schema",
    (keys) => ({ tools: [{ type: "function", function: { name: "f", parameters: keys } }] }),
  ],
])("too many keys %s are refused by a stated limit", async (_, bodyWith) => {
  const { gateway } = await setUp();
  for (const count of [20_001, 199_000]) {
    const keys = Object.fromEntries(times(count, (index) => [`k${index}`, 0]));
    const response = await gateway.post("alice", { messages: say("hi"), ...bodyWith(keys) });
    expect((await response.json()).error?.message).toContain("at most 20000 different keys");
  }
});

test("backslashes around a lone surrogate cost no work for each of them", async () => {
  const { engine, gateway } = await setUp();
  engine.script("CUE", (response) => response.end(sse(finishChunk("stop"))));
  const backslashes = "\\".repeat(100_000);
  // Time would depend on the machine, so the callbacks of every replacement are counted instead.
  const { replace } = String.prototype;
  let callbackCount = 0;
  String.prototype.replace = function (pattern, replacer) {
    const counted = (...found) => (callbackCount++ >= 0 ? replacer(...found) : "");
    return replace.call(this, pattern, typeof replacer === "function" ? counted : replacer);
  };
  await gateway.chat("alice", say(`CUE${backslashes}ud800\ud800`)).finally(() => {
    String.prototype.replace = replace;
  });
  expect(engine.requestsWith("CUE")[0].body.messages).toEqual(say(`CUE${backslashes}ud800\ufffd`));
  expect(callbackCount).toBeLessThan(1000);
});

test(
  "a padded reply that comes in one burst is never read from the front of a long array",
  SLOW,
  async () => {
    const policies = { default: { maxOutputTokens: 30_000, padding: { ttftMs: 1000 } } };
    const { engine, gateway } = await setUp({ policies });
    const burst = sse(textChunk("x")).repeat(30_000) + sse(finishChunk("stop"));
    engine.script("BURST", (response) => response.end(burst));
    // Each shift moves all the rest, so that work is counted in place of time.
    const { shift } = Array.prototype;
    let longest = 0;
    Array.prototype.shift = function () {
      longest = Math.max(longest, this.length);
      return shift.call(this);
    };
    const { text } = await gateway
      .chat("alice", say("BURST"), { max_tokens: 30_000 })
      .finally(() => {
        Array.prototype.shift = shift;
      });
    expect([text.length, longest < 10_000]).toEqual([30_000, true]);
  },
);
