// The engine is a double here, because a real model cannot be made to fail in each of these ways.

import { expect, test } from "vitest";
import { delta, modelsAt, sse, startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { answerWith, callPiece } from "../../../testing/engines/scripts.ts";
import { freshText, gatewayForTest, say, user } from "../../../testing/gateway.ts";
import { SLOW } from "../../../testing/slow.ts";

const SCHEMA = {
  $schema: "http://json-schema.org/draft-07/schema#",
  type: "object",
  properties: {
    title: { type: "string" },
    count: { type: "integer" },
    extras: { type: "array" },
    owner: { anyOf: [{ $ref: "#/definitions/person" }, { type: "null" }] },
  },
  required: ["title"],
  additionalProperties: true,
  definitions: { person: { type: "object", properties: { name: { type: "string" } } } },
};
const formatOf = (schema) => ({
  response_format: { type: "json_schema", json_schema: { name: "facts", schema } },
});
const toolOf = (name) => ({ type: "function", function: { name, parameters: SCHEMA } });
const AS_TOOL = { tools: [toolOf("facts")], tool_choice: "required" };
const VALID = '{"title":"fine"}';

async function setUp(reader = {}, policy = {}) {
  const engine = await startFakeEngine();
  const { m } = modelsAt("vllm", [engine.url]);
  const gateway = await gatewayForTest({
    models: { m, reading: { ...m, role: "reader" }, planning: { ...m, role: "planner" } },
    policies: { default: { reader, ...policy } },
    keys: [user("rita", { role: "reader" }), user("paul", { role: "planner" }), user("alice")],
  });
  async function read(fields = formatOf(SCHEMA), name = "rita") {
    const response = await gateway.post(name, { messages: say("DOCUMENT"), ...fields });
    return { status: response.status, text: await response.text() };
  }
  const says = (...reply) =>
    engine.script("DOCUMENT", (response) => answerWith(response, ...reply));
  return { engine, gateway, read, says };
}

test("the reply is the validated object, written afresh, and nothing else", SLOW, async () => {
  const { engine, read, says } = await setUp();
  says([
    { reasoning: "EVIL" },
    { content: ' { "title":\t"fine", ' },
    { content: '"owner":{"name":"x"}}' },
  ]);
  const { text } = await read({ ...formatOf(SCHEMA), logprobs: true });
  expect(JSON.parse(text).choices[0].message.content).toBe('{"title":"fine","owner":{"name":"x"}}');
  expect(text).not.toContain("EVIL");
  expect(engine.requestsWith("DOCUMENT").at(-1).body.logprobs).toBeUndefined();

  const call = { tool_calls: [{ id: "EVIL", function: { name: "facts", arguments: VALID } }] };
  says([{ content: "EVIL" }, call], "tool_calls");
  for (const stream of [false, true]) {
    const asTool = await read({ ...AS_TOOL, stream });
    expect(asTool.text).toContain(JSON.stringify(VALID));
    expect(asTool.text).not.toContain("EVIL");
  }
});

test(
  "output that is cut off, oversized or has extra fields never reaches the caller",
  SLOW,
  async () => {
    const { engine, gateway, read, says } = await setUp({
      maxStringLength: 20,
      maxOutputBytes: 200,
    });
    const cases = [
      ["cut_off", '{"title":"EVIL"}', "length"],
      ["cut_off", '{"title":"EVIL"}', "content_filter"],
      ["not_json", '{"title":"EVIL"} and more'],
      ["not_an_object", '"EVIL"'],
      ["output_too_large", `{"title":"EVIL"${" ".repeat(200)}}`],
      ["string_too_long", `{"title":"${"EVIL".repeat(6)}"}`],
      ["undeclared_property", '{"title":"a","EVIL":1}'],
      ["undeclared_property", '{"title":"a","__proto__":"EVIL"}'],
      ["undeclared_property", '{"title":"a","name":"EVIL"}'],
      ["undeclared_property", '{"title":"a","owner":{"title":"EVIL"}}'],
      ["undeclared_property", '{"title":"a","extras":[[{"EVIL":1}]]}'],
      ["repeated_key", '{"title":"EVIL","title":"a"}'],
      ["inexact_number", '{"title":"EVIL","count":9007199254740993}'],
      ["schema_type", '{"title":"a","count":"EVIL"}'],
      ["schema_required", '{"count":1}'],
    ];
    for (const [rule, content, reason] of cases) {
      says([{ content }], reason);
      for (const stream of [false, true]) {
        engine.requests.length = 0;
        const { status, text } = await read({ ...formatOf(SCHEMA), stream });
        expect([status, engine.requestsWith("DOCUMENT").length], content).toEqual([422, 3]);
        expect(text, content).toContain(`rule: ${rule}`);
        expect(text).not.toContain("EVIL");
      }
    }
    expect(JSON.stringify(gateway.logs)).not.toMatch(/EVIL|DOCUMENT/);
    // The control: a caller that is no reader gets such text.
    says([{ content: '{"EVIL":1}' }], "length");
    expect((await read(formatOf(SCHEMA), "alice")).text).toContain("EVIL");
  },
);

test(
  "a stream that breaks after a whole object, or calls another tool, gives nothing",
  SLOW,
  async () => {
    const { engine, read, says } = await setUp();
    engine.script("DOCUMENT", (response) => response.end(sse(delta({ content: VALID }))));
    expect(await read()).toMatchObject({ status: 502, text: expect.not.stringContaining("fine") });
    for (const calls of [
      [callPiece(0, "EVIL", VALID)],
      [0, 1].map((at) => callPiece(at, "facts", VALID)),
    ]) {
      says(calls, "tool_calls");
      expect((await read(AS_TOOL)).text).toContain("rule: wrong_tool");
    }
  },
);

test("a retry can succeed, and the reply and the log count all of the work", SLOW, async () => {
  const { engine, gateway, read } = await setUp({}, { padding: { ttftMs: 100 } });
  const drafts = ["{", VALID];
  engine.script("DOCUMENT", (response) => answerWith(response, [{ content: drafts.shift() }]));
  const { usage } = JSON.parse((await read({ ...formatOf(SCHEMA), seed: 5 })).text);
  expect(usage).toEqual({ prompt_tokens: 100, completion_tokens: 14, total_tokens: 114 });
  expect(engine.requestsWith("DOCUMENT").map(({ body }) => body.seed)).toEqual([5, 6]);
  expect(gateway.logs.findLast(({ msg }) => msg === "decision")).toMatchObject({
    outcome: "ok",
    padded: true,
    attempts: 2,
    discarded: ["not_json"],
    tokens: { prompt: 100, output: 14, isEstimate: false },
  });
});

test("a request that is not a reader's is refused before the engine sees it", async () => {
  const { engine, read } = await setUp();
  const withProperty = (a) => formatOf({ type: "object", properties: { a } });
  const nested = (levels) => (levels === 0 ? {} : { items: nested(levels - 1) });
  const cases = [
    ["schema_required", {}],
    ["schema_required", { response_format: { type: "json_object" } }],
    ["no_tools", { tools: [toolOf("facts")] }],
    ["no_tools", { ...AS_TOOL, tools: [toolOf("facts"), toolOf("send")] }],
    ["no_tools", { ...AS_TOOL, ...formatOf(SCHEMA) }],
    ["schema_remote_ref", withProperty({ $ref: `${engine.url}/schema.json` })],
    ["schema_too_large", withProperty({ description: "x".repeat(40_000) })],
    ["schema_too_large", withProperty(nested(40))],
    ["schema_invalid", withProperty({ $ref: "#/nowhere" })],
    ["schema_invalid", withProperty({ type: "string", pattern: "(" })],
    ["schema_invalid", withProperty({ type: "object", additionalProperties: { type: "number" } })],
    ["schema_invalid", withProperty({ patternProperties: { ".*": {} } })],
  ];
  for (const [rule, fields] of cases) {
    const text = expect.stringContaining(`rule: ${rule}`);
    expect(await read(fields), rule).toEqual({ status: 400, text });
  }
  expect(engine.requestsWith("DOCUMENT")).toEqual([]);
});

test(
  "a pattern that would backtrack for years is stopped, and the next reader is served",
  SLOW,
  async () => {
    const { read, says } = await setUp({ retries: 0 });
    says([{ content: `{"title":"${"a".repeat(80)}!"}` }]);
    const title = { type: "string", pattern: "^(a+)+$" };
    expect((await read(formatOf({ properties: { title } }))).text).toContain("schema_too_costly");
    expect((await read()).status).toBe(200);
    const pythonic = { type: "string", pattern: "^a+\\!\\-?$" };
    expect((await read(formatOf({ properties: { title: pythonic } }))).status).toBe(200);
  },
);

test("a policy can pin the schemas, whatever their annotations", async () => {
  const { engine, read, says } = await setUp({ schemas: [SCHEMA], maxStringLength: 30 });
  says([{ content: VALID }]);
  const { $schema, ...bare } = SCHEMA;
  expect((await read(formatOf({ description: "Facts", ...bare }))).status).toBe(200);
  expect((await read({ response_format: { type: "json_object" } })).status).toBe(200);
  const sent = engine.requestsWith("DOCUMENT").at(-1).body.response_format.json_schema.schema;
  expect(sent.properties.title).toEqual({ type: "string", maxLength: 30 });
  const wider = {
    ...SCHEMA,
    properties: { ...SCHEMA.properties, description: { type: "string" } },
  };
  expect((await read(formatOf(wider))).text).toContain("schema_not_pinned");
});

test("a key's role and a model's cannot loosen each other, and roles share no cache", async () => {
  const { engine, gateway, read } = await setUp();
  expect((await read({ model: "planning" }, "rita")).status).toBe(400);
  expect((await read({ model: "reading" }, "paul")).status).toBe(400);
  expect((await read({ model: "planning" }, "paul")).status).toBe(200);

  const messages = say(freshText(300));
  const cachedOn = async (model) => {
    await gateway.post("alice", { model, messages, ...formatOf(SCHEMA) });
    const { attempts, tokens } = gateway.logs.findLast(({ msg }) => msg === "decision");
    return tokens.cached / attempts;
  };
  await cachedOn("reading");
  expect(await cachedOn("planning")).toBe(0);
  expect(await cachedOn("planning")).toBeGreaterThan(300);
  expect(
    new Set(engine.requestsWith(messages[0].content).map(({ body }) => body.cache_salt)).size,
  ).toBe(2);
});
