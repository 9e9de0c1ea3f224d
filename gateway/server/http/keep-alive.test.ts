// The engine is a double, because it must stay quiet until the test says.

import { expect, test } from "vitest";
import { modelsAt, sse } from "../../../testing/engines/fake-engine.ts";
import { startPacedEngine } from "../../../testing/engines/paced-engine.ts";
import { finishChunk, textChunk } from "../../../testing/engines/scripted-gateway.ts";
import { gatewayForTest, say, user } from "../../../testing/gateway.ts";
import { SLOW } from "../../../testing/slow.ts";

const KEEP_ALIVE = ": keep-alive\n\n";
const DEADLINE_MS = 700;

async function setUp() {
  const engine = await startPacedEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    limits: { keepAliveIntervalMs: 30, drainTimeoutMs: 100 },
    policies: { padded: { padding: { ttftMs: DEADLINE_MS } } },
    keys: [user("alice"), user("paddy", { policy: "padded" }), user("rita", { role: "reader" })],
  });

  /** Resolves at the headers. `text` then grows until `ended`. */
  async function follow(name, prompt, fields = {}) {
    const response = await gateway.post(name, { messages: say(prompt), stream: true, ...fields });
    const reply = { text: "" };
    const sink = new WritableStream({
      write: (text) => {
        reply.text += text;
      },
    });
    reply.ended = response.body.pipeThrough(new TextDecoderStream()).pipeTo(sink);
    return reply;
  }
  return { engine, gateway, follow };
}

test.each(["<mute>", "<hold>"])(
  "a quiet stream (%s) gets keep-alives, and then its reply",
  async (cue) => {
    const { engine, follow } = await setUp();
    const reply = await follow("alice", cue);
    await expect.poll(() => engine.held.length === 1 && reply.text).toContain(KEEP_ALIVE.repeat(3));
    engine.releaseAll();
    await reply.ended;
    expect(reply.text).toMatch(/"one".*" two".*data: \[DONE\]\n\n$/s);
  },
);

test("under padding, keep-alives start only after the deadline", SLOW, async () => {
  const { engine, follow } = await setUp();
  const startMs = performance.now();
  const reply = await follow("paddy", "<mute>");
  expect(performance.now() - startMs).toBeGreaterThanOrEqual(DEADLINE_MS);
  await expect.poll(() => engine.held.length === 1 && reply.text).toContain(KEEP_ALIVE);
  engine.releaseAll();
  await reply.ended;
  expect(reply.text).toContain("[DONE]");
});

test(
  "a reader's held stream gets keep-alives and nothing else until it is validated",
  SLOW,
  async () => {
    const { engine, follow } = await setUp();
    let upstream;
    engine.script("DOCUMENT", (response) => {
      upstream = response;
      response.write(sse(textChunk('{"count":')));
    });
    const schema = { type: "object", properties: { count: { type: "integer" } } };
    const response_format = { type: "json_schema", json_schema: { name: "facts", schema } };
    const reply = await follow("rita", "DOCUMENT", { response_format });
    await expect.poll(() => upstream).toBeDefined();
    const seenLength = reply.text.length;
    await expect.poll(() => reply.text.slice(seenLength)).toContain(KEEP_ALIVE.repeat(3));
    expect(reply.text.replaceAll(KEEP_ALIVE, "")).toBe("");
    upstream.end(sse(textChunk("3}")) + sse(finishChunk("stop")));
    await reply.ended;
    expect(reply.text).toContain(JSON.stringify('{"count":3}'));
  },
);

test("the openai client sees an error that follows keep-alives", async () => {
  const { engine, gateway } = await setUp();
  let upstream;
  engine.script("DOOMED", (response) => {
    upstream = response;
  });
  const request = { model: "m", messages: say("DOOMED"), stream: true };
  const stream = await gateway.client("alice").chat.completions.create(request);
  await expect.poll(() => upstream).toBeDefined();
  upstream.writeHead(500).end();
  await expect(stream[Symbol.asyncIterator]().next()).rejects.toMatchObject({
    code: "engine_failed",
  });
});
