// The engines are doubles, so that replies can be large and can be held back.

import { expect, test } from "vitest";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { base64Of, embeddingsOf, poolingGateway } from "../../testing/engines/pooling.ts";
import { finishChunk, textChunk } from "../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";
import { rawConnection } from "../../testing/tcp.ts";

const MEBIBYTE = 1024 * 1024;
const CUE = "a-callers-words";
const vectorOf = (length) => Array.from({ length }, (_, index) => Math.fround(index / 3));
const texts = (count) => Array(count).fill("a");

async function postUnread(gateway, path, body) {
  const text = JSON.stringify({ model: "m", ...body });
  const { socket } = await rawConnection(gateway.url);
  const head = [`POST ${path} HTTP/1.1`, "host: test", `content-length: ${text.length}`];
  socket.write(`${head.join("\r\n")}\r\nauthorization: Bearer ${keyOf("alice")}\r\n\r\n${text}`);
  return socket;
}

async function chatGateway(answer, changes) {
  const engine = await startFakeEngine();
  engine.script(CUE, answer);
  return gatewayForTest({ models: modelsAt("vllm", [engine.url]), ...changes });
}

test(
  "of 64 requests for 2,048 vectors, only those that fit their user's share reach the engine",
  SLOW,
  async () => {
    const answer = embeddingsOf(base64Of(vectorOf(1024)));
    const { gateway, send, bodies } = await poolingGateway({}, (body) =>
      body.input.length === 1 ? answer(body) : new Promise(() => {}),
    );
    const refusals = [];
    for (let count = 0; count < 64; count++) {
      send({ input: texts(2048) }).then(
        ({ body }) => refusals.push(body.error.code),
        () => {},
      );
    }
    await expect.poll(() => refusals.length + bodies.length).toBe(64);
    // Each reply takes 11.3 MB, and one of a tenant's two users has 64 MiB.
    expect(bodies).toHaveLength(5);
    expect(new Set(refusals)).toEqual(new Set(["overloaded"]));
    expect(await gateway.metric("buffered_bytes")).toBeGreaterThan(5 * 11_000_000);
    expect((await send({ input: "a" }, "zoe")).status).toBe(200);
  },
);

test("1,000 texts at 4,096 dimensions are refused before any work, with the number that would fit", async () => {
  const answer = embeddingsOf(vectorOf(4096));
  const { gateway, send, bodies } = await poolingGateway({ replicaCount: 3 }, answer);
  const { status, body } = await send({ input: texts(1000) });
  expect([status, body.error.param, bodies.length]).toEqual([400, "input", 0]);
  expect(body.error.message).toMatch(/at most 765 .*maxReplyBytes/);
  expect((await gateway.usage()).filter(({ promptTokens }) => promptTokens)).toEqual([]);
});

test("with room they are served, and billed, once", SLOW, async () => {
  const vector = vectorOf(4096);
  const answer = embeddingsOf(base64Of(vector));
  const { gateway, bodies } = await poolingGateway({ replicaCount: 3 }, answer, {
    limits: { maxReplyBytes: 32 * MEBIBYTE },
  });
  const request = { model: "m", input: texts(1000) };
  const { data } = await gateway.client("alice").embeddings.create(request);
  expect([data.length, data[999].embedding, bodies.length]).toEqual([1000, vector, 1]);
  expect(await gateway.usage()).toMatchObject([{ promptTokens: 1000 }]);
});

test("a long reply in numbers is read and written in pieces, and loses none", async () => {
  const vector = vectorOf(1024);
  const { send } = await poolingGateway({}, embeddingsOf(vector));
  const { body, headers } = await send({ input: texts(100) });
  expect(headers.get("transfer-encoding")).toBe("chunked");
  expect(body).toEqual({
    object: "list",
    model: "m",
    data: texts(100).map((_, index) => ({ object: "embedding", index, embedding: vector })),
    usage: { prompt_tokens: 100, total_tokens: 100 },
  });
});

test("a reply that no share could ever hold is a 400, and not a reason to try again", async () => {
  const limits = { maxBufferedBytes: 4 * MEBIBYTE, maxBodyBytes: MEBIBYTE / 8 };
  const { send } = await poolingGateway({}, embeddingsOf(vectorOf(1024)), { limits });
  const { status, body } = await send({ input: texts(200) });
  expect([status, body.error.message]).toEqual([400, expect.stringContaining("maxBufferedBytes")]);
  const fitting = Number(/at most (\d+)/.exec(body.error.message)[1]);
  expect((await send({ input: texts(fitting) })).body.data).toHaveLength(fitting);
});

test("vectors that are not read stay counted once, until their client leaves", async () => {
  const { gateway } = await poolingGateway({}, embeddingsOf(base64Of(vectorOf(1024))));
  const socket = await postUnread(gateway, "/v1/embeddings", { input: texts(2048) });
  await expect.poll(() => gateway.metric("requests_total", '"ok"')).toBe(1);
  expect(Math.floor((await gateway.metric("buffered_bytes")) / 1e6)).toBe(11);
  socket.destroy();
  await expect.poll(() => gateway.metric("buffered_bytes")).toBe(0);
});

test("a client that stops reading its vectors is cut off", async () => {
  const { gateway } = await poolingGateway({}, embeddingsOf(base64Of(vectorOf(1024))), {
    limits: { slowReaderTimeoutMs: 200 },
  });
  await postUnread(gateway, "/v1/embeddings", { input: texts(2048) });
  await expect.poll(() => gateway.metric("requests_total", '"ok"')).toBe(1);
  await expect.poll(() => gateway.metric("buffered_bytes")).toBe(0);
});

test.each([
  ["/v1/responses", { input: CUE }, { content: "x".repeat(1000) }],
  ["/v1/messages", { messages: say(CUE), max_tokens: 9999 }, { content: "x".repeat(1000) }],
  [
    "/v1/chat/completions",
    { messages: say(CUE), tools: [{ type: "function", function: { name: "f" } }] },
    { tool_calls: [{ index: 0, id: "c", function: { name: "f", arguments: "1".repeat(1000) } }] },
  ],
])("what a stream on %s keeps of its output is counted, and bounded", async (path, body, piece) => {
  let upstream;
  const limits = {
    maxBufferedBytes: 4 * MEBIBYTE,
    maxBodyBytes: MEBIBYTE / 8,
    drainTimeoutMs: 100,
  };
  const gateway = await chatGateway(
    (response) => {
      upstream = response;
      response.write(sse(delta(piece)).repeat(500));
    },
    { limits },
  );
  const text = (await gateway.post("alice", { ...body, stream: true }, { path })).text();
  await expect.poll(() => gateway.metric("buffered_bytes")).toBeGreaterThan(500_000);
  upstream.end(sse(delta(piece)).repeat(1000) + sse(finishChunk("stop")));
  expect(await text).toContain("has no memory");
  await expect.poll(() => gateway.metric("buffered_bytes")).toBe(0);
});

test.each([false, true])(
  "a reply that is not read counts as it was written (stream: %s)",
  async (stream) => {
    // JSON spells each of these in six bytes.
    const reply = sse(textChunk("\u0001".repeat(600_000))).repeat(4) + sse(finishChunk("stop"));
    const gateway = await chatGateway((response) => response.end(reply), {
      limits: { slowReaderTimeoutMs: 600_000, drainTimeoutMs: 100 },
    });
    const path = stream ? "/v1/chat/completions" : "/v1/messages";
    await postUnread(gateway, path, { messages: say(CUE), max_tokens: 9999, stream });
    const writtenBytes = (stream ? 1 : 4) * 3_600_000;
    await expect.poll(() => gateway.metric("buffered_bytes")).toBeGreaterThan(writtenBytes);
  },
);

test("a padded request for log probabilities counts for their most, before the engine has begun", async () => {
  const gateway = await chatGateway(() => new Promise(() => {}), {
    policies: { slow: { padding: { ttftMs: 100_000 } } },
    keys: [user("alice", { policy: "slow" }), user("zoe")],
  });
  const body = { messages: say(CUE), logprobs: true, top_logprobs: 20, max_tokens: 1000 };
  await postUnread(gateway, "/v1/chat/completions", body);
  await expect.poll(() => gateway.metric("buffered_bytes")).toBeGreaterThan(1000 * 21 * 64);
});

test("a long whole reply with log probabilities is written in pieces", async () => {
  const token = { token: "a", logprob: -1, bytes: [97] };
  const chunk = textChunk("a");
  chunk.choices[0].logprobs = { content: [{ ...token, top_logprobs: Array(20).fill(token) }] };
  const reply = sse(chunk).repeat(200) + sse(finishChunk("stop"));
  const gateway = await chatGateway((response) => response.end(reply));
  const fields = { logprobs: true, top_logprobs: 20, max_tokens: 200 };
  const { body, headers } = await gateway.chat("alice", say(CUE), fields);
  expect(headers.get("transfer-encoding")).toBe("chunked");
  expect(body.choices[0].logprobs.content).toHaveLength(200);
});
