import { once } from "node:events";
import { connect } from "node:net";
import { brotliCompressSync, deflateRawSync, deflateSync, gzipSync } from "node:zlib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ADMIN_KEY, eventsOf, keyOf, openGateway, SECRET, say } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const PRIVATE = "the-private-words";
const messages = say(PRIVATE);
let gateway;

beforeAll(async () => {
  gateway = await openGateway({
    limits: {
      maxBodyBytes: 300_000,
      maxJsonValues: 100_000,
      bodyTimeoutMs: 2000,
      drainTimeoutMs: 100,
    },
    policies: { default: { maxOutputTokens: 40 } },
  });
});
afterAll(() => gateway.close());

test("the official client gets the same chat reply, streamed and not", async () => {
  const { chat } = gateway.client("alice");
  const request = { model: "m", messages, max_tokens: 12, seed: 5 };
  const whole = await chat.completions.create(request);
  const stream = chat.completions.stream({ ...request, stream_options: { include_usage: true } });
  const streamed = await stream.finalChatCompletion();
  expect(whole.choices[0]).toMatchObject({
    message: { content: expect.stringMatching(/^[a-z ]{12}$/) },
    finish_reason: "length",
  });
  expect(streamed.choices[0].message.content).toBe(whole.choices[0].message.content);
  expect(streamed.usage).toMatchObject({
    completion_tokens: 12,
    prompt_tokens_details: { cached_tokens: 32 },
  });
});

test("and the same text completion, and the list of models", async () => {
  const client = gateway.client("alice");
  const request = { model: "m", prompt: ["héllo"], temperature: 0 };
  const whole = await client.completions.create(request);
  let text = "";
  for await (const chunk of await client.completions.create({ ...request, stream: true })) {
    text += chunk.choices[0].text;
  }
  expect(text).toBe(whole.choices[0].text);
  expect(whole.usage).toMatchObject({ prompt_tokens: 6, completion_tokens: 16 });
  expect((await client.models.list()).data).toEqual([await client.models.retrieve("m")]);
});

test("a stream is not buffered, and carries usage only if asked", async () => {
  const response = await gateway.post("alice", { messages, stream: true, max_tokens: 2 });
  expect(response.headers.get("x-accel-buffering")).toBe("no");
  const events = await eventsOf(response);
  expect(events.at(-1)).toBe("[DONE]");
  expect(events.filter((event) => event.usage)).toEqual([]);
});

test("a stop string ends the reply before itself", async () => {
  const fields = { max_tokens: 30, temperature: 1, seed: 3 };
  const { text } = await gateway.chat("alice", messages, fields);
  const stop = text.slice(20, 24);
  const { body } = await gateway.chat("alice", messages, { ...fields, stop });
  expect(body.choices[0]).toMatchObject({
    message: { content: text.split(stop)[0] },
    finish_reason: "stop",
  });
});

test.each([
  "max_tokens",
  "max_completion_tokens",
  "max_output_tokens",
  "max_new_tokens",
  "n_predict",
])("%s is honoured, and capped by the policy", async (name) => {
  const lengthFor = async (limit) =>
    (await gateway.chat("alice", messages, { max_tokens: null, [name]: limit })).text.length;
  expect([await lengthFor(3), await lengthFor(1e12), await lengthFor(null)]).toEqual([3, 40, 40]);
});

test("null means absent, and a history with tool calls is accepted", async () => {
  const names = "stream stop seed n tools tool_choice response_format logprobs user top_k audio";
  const nulls = Object.fromEntries(names.split(" ").map((name) => [name, null]));
  const call = { id: "1", type: "function", function: { name: "f", arguments: "{}" } };
  const history = [
    ...messages,
    { role: "assistant", content: null, tool_calls: [call], name: null },
    { role: "tool", tool_call_id: "1", content: "42" },
  ];
  expect((await gateway.chat("alice", history, nulls)).text).toHaveLength(1);
});

test("dropped fields are named in a header, as text", async () => {
  const history = [
    { ...messages[0], "a\r\nb: é": 1 },
    { role: "assistant", content: "b" },
    ...messages,
  ];
  const { headers } = await gateway.chat("alice", history, {
    id_slot: 1,
    top_k: 5,
    echo: false,
  });
  expect(headers.get("kvfence-ignored-fields")).toBe("messages.a%0D%0Ab%3A%20%C3%A9, id_slot");
});

test.each([
  ["identity", (text) => text],
  ["gzip", gzipSync],
  ["deflate", deflateSync],
  ["deflate", deflateRawSync],
  ["br", brotliCompressSync],
])(
  "a %s body with a byte-order mark is read, within the size limit",
  async (encoding, compress) => {
    const statusFor = async (padding) => {
      const text = `\ufeff${JSON.stringify({ model: "m", messages, max_tokens: 1 })}${" ".repeat(padding)}`;
      const headers = { "content-encoding": encoding };
      return (await gateway.post("alice", compress(text), { headers })).status;
    };
    expect([await statusFor(0), await statusFor(3_000_000)]).toEqual([200, 413]);
  },
);

const tool = (parameters) => ({ type: "function", function: { name: "f", parameters } });
const deep = JSON.parse(`${'{"a":'.repeat(100)}1${"}".repeat(100)}`);

test.each([
  [`{"messages": "${PRIVATE}`, 400, "invalid_json", null],
  ["[]", 400, "invalid_json", null],
  [{ messages: undefined }, 400, "invalid_request", "messages"],
  [{ messages: [] }, 400, "invalid_request", "messages"],
  [{ messages: Array(10_001).fill(0) }, 400, "invalid_request", "messages"],
  [{ messages: [{ role: PRIVATE, content: "" }] }, 400, "invalid_request", "messages[0].role"],
  [{ messages: [{ role: "user" }] }, 400, "invalid_request", "messages[0].content"],
  [{ temperature: PRIVATE }, 400, "invalid_request", "temperature"],
  [{ max_tokens: 0 }, 400, "invalid_request", "max_tokens"],
  [{ top_k: "many" }, 400, "invalid_request", "top_k"],
  [{ logit_bias: { 999999: 1 } }, 400, "invalid_request", null],
  [{ tools: [tool(deep)] }, 400, "invalid_request", "tools"],
  [{ junk: Array(140_000).fill(0) }, 400, "invalid_request", "junk"],
  [
    { messages: [{ role: "assistant", tool_calls: Array(90_000).fill({}) }] },
    400,
    "invalid_request",
    "messages[0].tool_calls[0].id",
  ],
  [{ n: 129 }, 400, "invalid_request", "n"],
  [{ guided_regex: "a+" }, 400, "unsupported_parameter", "guided_regex"],
  [{ messages: say(PRIVATE.repeat(1000)), stream: true }, 400, "context_length_exceeded", null],
  [{ messages: say("x".repeat(150_000)) }, 400, "context_length_exceeded", null],
  [{ messages: say("x".repeat(250_000)) }, 400, "context_length_exceeded", null],
  [{ model: "constructor" }, 404, "model_not_found", "model"],
])("bad request %# gets %2$s and quotes no text", async (body, status, code, param) => {
  const response = await gateway.post(
    "alice",
    typeof body === "string" ? body : { messages, ...body },
  );
  const text = await response.text();
  expect([response.status, JSON.parse(text).error]).toEqual([
    status,
    { code, param, type: "invalid_request_error", message: expect.any(String) },
  ]);
  expect(text).not.toContain(PRIVATE);
});

test("a sender that stalls is timed out", SLOW, async () => {
  const socket = connect(Number(new URL(gateway.url).port), "127.0.0.1");
  socket.write(
    "POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n" +
      `Authorization: Bearer ${keyOf("alice")}\r\n\r\n{`,
  );
  const [reply] = await once(socket, "data");
  socket.destroy();
  expect(reply.toString()).toMatch(/^HTTP\/1.1 408/);
});

test("only health needs no key, and metrics need the admin listener and its key", async () => {
  const paths = ["/healthz", "/readyz", "/v1/models", "/v1/chat/completions", "/metrics"];
  expect(await Promise.all(paths.map(gateway.statusOf))).toEqual([200, 200, 401, 405, 404]);
  expect((await gateway.post("stranger", { messages })).status).toBe(401);

  const metricsWith = (key) =>
    fetch(`${gateway.adminUrl}/metrics`, { headers: { authorization: `Bearer ${key}` } });
  expect((await metricsWith(keyOf("alice"))).status).toBe(401);
  const observed = (await (await metricsWith(ADMIN_KEY)).text()) + JSON.stringify(gateway.logs);
  expect(observed).toContain('outcome="invalid_api_key"');
  for (const secret of [PRIVATE, SECRET, "key-for-tests"]) expect(observed).not.toContain(secret);
});
