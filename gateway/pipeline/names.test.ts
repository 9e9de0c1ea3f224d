// A name or a field means the same, wherever it arrives. The engine is a double with a real prefix cache.

import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

async function setUp(changes, kind = "vllm", settings = {}) {
  const engine = await startFakeEngine();
  return gatewayForTest({ models: modelsAt(kind, [engine.url], settings), ...changes });
}

const errorOf = async (pending) => (await (await pending).json()).error;

test("a session is the same in UTF-8, in Latin-1 and in a purge", SLOW, async () => {
  const gateway = await setUp();
  const messages = say(freshText(200));
  const cachedAs = async (encoding) => {
    const session = Buffer.from("séance-1", encoding).toString("latin1");
    return (await gateway.chat("alice", messages, {}, { "kvfence-session": session })).cached;
  };
  await cachedAs("utf8");
  expect(await cachedAs("utf8")).toBeGreaterThan(200);
  await gateway.admin("purge", { tenant: "acme", session: "séance-1" });
  expect(await cachedAs("utf8")).toBe(0);
  expect(await cachedAs("latin1")).toBeGreaterThan(200);
});

test.each([
  ["a key's role Reader", { keys: [user("alice", { role: "Reader" })] }, {}],
  ["a key's list of roles", { keys: [user("alice", { role: "critic, reader" })] }, {}],
  ["a model's role READER", {}, { role: "READER" }],
])("%s gets the reader's rules", async (_, changes, settings) => {
  const gateway = await setUp(changes, "vllm", settings);
  expect(await errorOf(gateway.post("alice", { messages: say("hi") }))).toMatchObject({
    code: "reader_request_refused",
  });
});

test.each([{ $ref: { toString: 1 } }, { $ref: ["#"] }, { type: { toString: 1 } }])(
  "a reader's schema with the property %j is the caller's mistake",
  async (property) => {
    const gateway = await setUp({ keys: [user("alice", { role: "reader" })] });
    const schema = { type: "object", properties: { a: property } };
    const response_format = { type: "json_schema", json_schema: { name: "s", schema } };
    expect((await gateway.post("alice", { messages: say("hi"), response_format })).status).toBe(
      400,
    );
  },
);

test("an adapter that would be dropped in silence is refused", async () => {
  const gateway = await setUp({}, "llamacpp");
  const body = { messages: say("hi"), lora: [{ id: 0, scale: 1 }] };
  expect(await errorOf(gateway.post("alice", body))).toMatchObject({
    code: "unsupported_parameter",
    param: "lora",
  });
  expect((await gateway.post("alice", { ...body, lora: [] })).status).toBe(200);
});

test("a route is the same with a query, a final slash or an escape", async () => {
  const gateway = await setUp();
  for (const path of [
    "/v1/chat/completions?beta=true",
    "/v1/chat/completions/",
    "/v1/ch%61t/completions",
  ]) {
    const response = await gateway.post("alice", { messages: say("hi") }, { path });
    expect([response.status, response.headers.get("kvfence-scope")]).toEqual([200, "user"]);
  }
  expect(await gateway.metric("requests_total", '"ok"')).toBe(3);

  expect((await gateway.post("alice", {}, { path: "/v1%2Fchat/completions" })).status).toBe(404);
  const headers = { authorization: `Bearer ${keyOf("alice")}` };
  expect((await fetch(`${gateway.url}/v1/models/%6d?x`, { headers })).status).toBe(200);
  expect((await fetch(`${gateway.url}/healthz?x`, { method: "HEAD" })).status).toBe(200);
});
