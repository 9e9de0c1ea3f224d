// @module-tag slow
import { spawn } from "node:child_process";
import { once } from "node:events";
import { zodResponseFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { packageFile } from "../../../proto/support/package-files.ts";
import { gatewayForTest, openGateway, say } from "../../../testing/gateway.ts";
import { needRealModel, OUTSIDE } from "../../../testing/prerequisites.ts";
import { WorkerClient } from "./client.ts";
import { eventsOf } from "./translation.ts";

const TOKEN = "the-worker-token-for-tests";
const PRIVATE = "zebra-merger";
const Claim = z.object({
  mood: z.enum(["glad", "sad"]),
  isSure: z.boolean(),
  why: z.string().min(2).max(12),
  note: z.string().max(5).nullable(),
  count: z.int(),
  score: z.number().min(0).max(1),
});
const Place = z.object({ city: z.string().max(20) });

/** In `tiny`, a token is a byte. */
const tokenOf = (character) => character.charCodeAt(0);
const formatOf = (schema) => ({ type: "json_schema", json_schema: { name: "reply", schema } });
const toolOf = (name, parameters) => ({ type: "function", function: { name, parameters } });
const tools = [toolOf("weather", z.toJSONSchema(Place)), toolOf("time")];
const named = (name) => ({ type: "function", function: { name } });
const base = {
  model: "m",
  messages: say("What is the weather in Paris?"),
  max_tokens: 900,
  seed: 1,
};

let worker;
let workerOutput = "";
let models;
let gateway;

// The worker is a process of the test's own, so that all it prints can be read.
beforeAll(async () => {
  const flags = ["--source", "tiny", "--threads", "1", "--listen", "127.0.0.1:0"];
  const env = { ...process.env, KVFENCE_WORKER_TOKEN: TOKEN };
  worker = spawn(process.execPath, [packageFile("#cli"), "worker", ...flags], { env });
  for (const stream of [worker.stdout, worker.stderr]) {
    stream.on("data", (data) => {
      workerOutput += data;
    });
  }
  const address = /127\.0\.0\.1:\d+/;
  await vi.waitFor(() => expect(workerOutput).toMatch(address), { timeout: 30_000 });
  models = {
    m: { engine: "worker", urls: [`grpc://${workerOutput.match(address)}`], token: TOKEN },
  };
  gateway = await openGateway({ models });
});

afterAll(async () => {
  await gateway?.close();
  worker.kill();
  await once(worker, "exit");
});

async function choiceFor(fields, from = gateway) {
  return (await from.client("alice").chat.completions.create({ ...base, ...fields })).choices[0];
}

test.each(["draft-7", "draft-2020-12"])("replies follow a %s schema", async (target) => {
  const Pair = z.object({ first: Claim, second: Claim });
  const response_format = formatOf(z.toJSONSchema(Pair, { target, reused: "ref" }));
  for (const seed of [1, 2, 3]) {
    const { message, finish_reason } = await choiceFor({ response_format, seed });
    expect(finish_reason).toBe("stop");
    expect(Pair.safeParse(JSON.parse(message.content)).error).toBeUndefined();
  }
});

test("json_object gives an object", async () => {
  const logit_bias = { [tokenOf('"')]: 5, [tokenOf("}")]: 10 };
  const { message } = await choiceFor({ response_format: { type: "json_object" }, logit_bias });
  expect(JSON.parse(message.content).constructor).toBe(Object);
});

test("a named tool is called in a stream, and its result reaches the model", async () => {
  const request = { ...base, tools, tool_choice: named("weather") };
  const reply = await gateway
    .client("alice")
    .chat.completions.stream(request)
    .finalChatCompletion();
  const { message, finish_reason } = reply.choices[0];
  const [call, ...others] = message.tool_calls;
  expect([finish_reason, call.function.name, others]).toEqual(["tool_calls", "weather", []]);
  expect(message.content).toBeFalsy();
  expect(Place.safeParse(JSON.parse(call.function.arguments)).error).toBeUndefined();

  const promptWith = async (content) => {
    const messages = [...base.messages, message, { role: "tool", tool_call_id: call.id, content }];
    return (await gateway.chat("alice", messages, { tools })).prompt;
  };
  expect((await promptWith("rainy")) - (await promptWith("dry"))).toBe(2);
});

test("required tools are called several times only where that is allowed", async () => {
  const request = {
    tools,
    tool_choice: "required",
    logit_bias: { [tokenOf("<")]: 30 },
    max_tokens: 2000,
  };
  const many = (await choiceFor(request)).message.tool_calls;
  expect(new Set(many.map((call) => call.id)).size).toBe(8);
  const one = await choiceFor({ ...request, parallel_tool_calls: false });
  expect(one.message.tool_calls).toHaveLength(1);
});

test("a call that is cut off is no call", async () => {
  const choice = await choiceFor({ tools, tool_choice: "required", max_tokens: 30 });
  expect(choice.finish_reason).toBe("length");
  expect(choice.message.tool_calls ?? []).toEqual([]);
  expect(choice.message.content).toBeFalsy();
});

test("with a format and tools, the reply is one or the other", async () => {
  const request = { tools, response_format: formatOf({ const: { ok: true } }) };
  const call = await choiceFor({ ...request, logit_bias: { [tokenOf("{")]: -100 } });
  expect(call.finish_reason).toBe("tool_calls");
  const text = await choiceFor({ ...request, logit_bias: { [tokenOf("<")]: -100 } });
  expect(JSON.parse(text.message.content)).toEqual({ ok: true });
});

test("tool_choice none leaves the tools out of the prompt", async () => {
  const promptFor = async (fields) => (await gateway.chat("alice", base.messages, fields)).prompt;
  expect(await promptFor({ tools, tool_choice: "none" })).toBe(await promptFor({}));
  expect(await promptFor({ tools })).toBeGreaterThan(await promptFor({}));
});

test("bad schemas are refused, are printed nowhere, and harm no other reply", async () => {
  const bad = [
    { type: "string", pattern: `(?=${PRIVATE})a` },
    { $ref: `#/$defs/${PRIVATE}` },
    { $ref: `${PRIVATE}.json` },
    { enum: [], title: PRIVATE },
    { type: PRIVATE },
    { $ref: "#" },
    { allOf: [{ const: PRIVATE }, {}] },
    { type: "object", properties: { [`"${PRIVATE}`]: {} } },
    { type: "integer", minimum: 2, maximum: 1 },
    { type: "string", description: PRIVATE.repeat(11_000) },
  ];
  const long = { response_format: formatOf({ type: "string", minLength: 600, maxLength: 600 }) };
  const alone = await choiceFor(long);
  const printedBefore = workerOutput;
  const beside = choiceFor(long);
  for (const schema of [...bad, ...bad]) {
    const response = await gateway.post("zoe", { ...base, response_format: formatOf(schema) });
    const { error } = await response.json();
    expect([response.status, error.code]).toEqual([400, "invalid_request"]);
    expect(error.message).toContain("cannot be enforced");
    expect(error.message).not.toContain(PRIVATE);
  }
  expect(JSON.parse(alone.message.content)).toHaveLength(600);
  expect(await beside).toEqual(alone);
  expect(workerOutput).toBe(printedBefore);
  expect(JSON.stringify(gateway.logs)).not.toContain(PRIVATE);
});

test("the worker sends empty text while it holds a call, and names the stop string", async () => {
  const client = new WorkerClient({ url: models.m.urls[0], token: TOKEN });
  onTestFinished(() => client.close());
  const { signal } = new AbortController();
  const { instanceId } = await client.describe(signal);
  const eventsFor = async (fields) => {
    const events = [];
    const request = { instanceId, queuePath: ["t"], maxOutputTokens: 900, ...fields };
    for await (const event of client.generate(request, signal)) events.push(...eventsOf(event));
    return events;
  };

  const chat = { messages: base.messages, tools: [{ name: "time" }], requiresCall: true };
  const held = (await eventsFor({ chat })).filter(({ kind }) => kind === "text");
  expect(held.length).toBeGreaterThan(4);
  expect(held.map(({ text }) => text).join("")).toBe("");

  const constant = { messages: base.messages, responseSchema: '{"const":"one two three"}' };
  const stopped = await eventsFor({ chat: constant, stop: ["three", "two"] });
  expect(stopped.at(-1)).toMatchObject({ reason: "stop", stopText: "two" });
});

test("a worker that does not say it shapes replies gets no traffic", async () => {
  // A double for the previous release, whose facts lack the field.
  const { describe } = WorkerClient.prototype;
  const older = vi
    .spyOn(WorkerClient.prototype, "describe")
    .mockImplementation(async function (signal) {
      return { ...(await describe.call(this, signal)), shapesReplies: false };
    });
  onTestFinished(() => older.mockRestore());
  const other = await gatewayForTest({ models });
  await expect(choiceFor({ tools }, other)).rejects.toMatchObject({ status: 503 });
  await expect(choiceFor({ max_tokens: 3 }, other)).rejects.toMatchObject({ status: 503 });
});

test("the default model fills a schema and calls a tool", OUTSIDE, async (context) => {
  const source = await needRealModel(context);
  const real = await gatewayForTest({
    models: { m: { engine: "embedded", source, threads: 1 } },
  });
  const request = { ...base, temperature: 0, max_tokens: 80 };
  const response_format = zodResponseFormat(Place, "place");
  const reply = await real.client("alice").chat.completions.parse({ ...request, response_format });
  expect(reply.choices[0].message.parsed.city).toContain("Paris");

  const { message } = await choiceFor({ ...request, tools, tool_choice: named("weather") }, real);
  expect(JSON.parse(message.tool_calls[0].function.arguments).city).toContain("Paris");
});
