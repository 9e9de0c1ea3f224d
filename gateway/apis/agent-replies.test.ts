// What agents expect back. The engine is a double, so that it can be as sloppy as real ones have been.

import { spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { ContextOverflowError } from "@langchain/core/errors";
import { ChatOpenAI } from "@langchain/openai";
import { expect, test } from "vitest";
import { anthropicClient } from "../../testing/clients/anthropic.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { callPiece, refuseAsTooLong } from "../../testing/engines/scripts.ts";
import { eventsOf, gatewayForTest, keyOf, say } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";

const CUE = "a-callers-words";
const USAGE = { prompt_tokens: 50, completion_tokens: 7 };
const schema = { type: "object" };

const BODIES = {
  "chat/completions": {
    messages: say(CUE),
    tools: [{ type: "function", function: { name: "f" } }],
  },
  responses: { input: CUE, tools: [{ type: "function", name: "f" }] },
  messages: { messages: say(CUE), max_tokens: 9, tools: [{ name: "f", input_schema: schema }] },
};

async function setUp(settings) {
  const engine = await startFakeEngine(settings);
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  const answer = (deltas, reason) => {
    const ending = reason ? [{ ...delta({}, reason), usage: USAGE }] : [];
    const chunks = [...deltas.map((fields) => delta(fields)), ...ending];
    engine.script(CUE, (response) => response.end(chunks.map(sse).join("")));
  };
  const post = (api, fields) =>
    gateway.post("alice", { ...BODIES[api], ...fields }, { path: `/v1/${api}` });
  const anthropic = anthropicClient({ url: gateway.url, apiKey: keyOf("alice") });
  return { engine, gateway, answer, post, anthropic, openai: gateway.client("alice") };
}

/** The text, the calls and whether the reply asks for tools, as each API's own SDK reads a stream. */
async function readByEachSdk({ openai, anthropic }) {
  const bodyFor = (api) => ({ model: "m", ...BODIES[api] });
  const [choice] = (
    await openai.chat.completions.stream(bodyFor("chat/completions")).finalChatCompletion()
  ).choices;
  const response = await openai.responses.stream(bodyFor("responses")).finalResponse();
  const message = await anthropic.messages.stream(bodyFor("messages")).finalMessage();
  const chatCalls = choice.message.tool_calls ?? [];
  const items = response.output.filter(({ type }) => type === "function_call");
  const blocks = message.content.filter(({ type }) => type === "tool_use");
  for (const calls of [chatCalls, items, blocks]) {
    expect(new Set(calls.map((call) => call.call_id ?? call.id)).size).toBe(calls.length);
  }
  expect([choice.finish_reason, message.stop_reason]).toEqual(
    chatCalls.length > 0 ? ["tool_calls", "tool_use"] : ["stop", "end_turn"],
  );
  const parsed = ({ name, arguments: text }) => [name, JSON.parse(text)];
  return [
    { text: choice.message.content ?? "", calls: chatCalls.map((call) => parsed(call.function)) },
    {
      text: response.output.flatMap(({ content = [] }) => content.map(({ text }) => text)).join(""),
      calls: items.map(parsed),
    },
    {
      text: message.content.map(({ text = "" }) => text).join(""),
      calls: blocks.map(({ name, input }) => [name, input]),
    },
  ];
}

const piece = (index, id, name, text) => ({
  tool_calls: [{ index, id, function: { name, arguments: text } }],
});

test("an engine's sloppy calls come out well formed, and the same on all three APIs", async () => {
  const parts = await setUp();
  const [one, two] = [
    ["f", { n: 1 }],
    ["f", { n: 2 }],
  ];
  const cases = {
    "every index 0": [
      [piece(0, "a", "f", '{"n":1}'), piece(0, "b", "f", '{"n":2}')],
      [one, two],
    ],
    "indexes from 5": [
      [piece(5, "a", "f", '{"n":1}'), piece(9, "b", "f", '{"n":2}')],
      [one, two],
    ],
    "no index or id": [
      [piece(null, null, "f", '{"n":1}'), piece(null, null, "f", '{"n":2}')],
      [one, two],
    ],
    "one id for all": [
      [piece(0, "a", "f", '{"n":1}'), piece(1, "a", "f", '{"n":2}')],
      [one, two],
    ],
    "a heading on each piece": [[piece(0, "a", "f", '{"n"'), piece(0, "a", "f", ":1}")], [one]],
    "a cut between braces in a string": [
      [piece(0, "a", "f", '{"n":"{1}'), piece(0, "a", "f", '{2}"}')],
      [["f", { n: "{1}{2}" }]],
    ],
    "a new id on each piece": [[piece(0, "a", "f", '{"n"'), piece(0, "b", "", ":1}")], [one]],
    "empty arguments": [
      [piece(0, "a", "f", ""), piece(1, "b", "f", " null")],
      [
        ["f", {}],
        ["f", {}],
      ],
    ],
    "arguments as an object": [[piece(0, "a", "f", { n: 1 })], [one]],
    "blank text around": [
      [{ content: "\n\n" }, piece(0, "a", "f", '{"n":1}'), { content: "\n" }],
      [one],
    ],
    "an empty piece": [[piece(0, "", "", ""), { content: " " }, { content: "Hi " }], [], " Hi "],
  };
  for (const [name, [deltas, calls, text = ""]] of Object.entries(cases)) {
    // Each ends with the wrong reason.
    parts.answer(deltas, calls.length > 0 ? "stop" : "tool_calls");
    expect(await readByEachSdk(parts), name).toEqual(Array(3).fill({ text, calls }));
  }
});

test("tool arguments keep their values, in replies and in history", async () => {
  const { engine, gateway, answer, post } = await setUp();
  const exact = [
    '{"id":12345678901234567891,"x":1.0,"y":1e999}',
    '{"id":12345678901234567892,"x":1.0,"y":1e999}',
  ];
  answer([callPiece(0, "f", exact[0])], "tool_calls");
  for (const api of Object.keys(BODIES)) {
    for (const stream of [false, true]) {
      expect((await (await post(api, { stream })).text()).replaceAll("\\", "")).toContain(exact[0]);
    }
  }

  const uses = exact.map((input) => `{"type":"tool_use","id":"c","name":"f","input":${input}}`);
  const turns = `{"role":"user","content":"${CUE} \\"input\\":{"},{"role":"assistant","content":[${uses}]}`;
  await gateway.post("alice", `{"model":"m","messages":[${turns}]}`, { path: "/v1/messages" });
  const { tool_calls } = engine.requestsWith(CUE).at(-1).body.messages[1];
  expect(tool_calls.map((call) => call.function.arguments)).toEqual(exact);
});

test("reasoning comes back from its opaque field alone", async () => {
  const { engine, answer, post, anthropic } = await setUp();
  answer([{ reasoning: "Hmm, é." }, { content: "Yes." }], "stop");
  const sentReasoning = () => engine.requestsWith(CUE).at(-1).body.messages[1].reasoning;

  const { content } = await anthropic.messages
    .stream({ model: "m", ...BODIES.messages })
    .finalMessage();
  const turn = { role: "assistant", content: [{ ...content[0], thinking: "" }] };
  await post("messages", { messages: [...say(CUE), turn, ...say("So?")] });
  expect(sentReasoning()).toBe("Hmm, é.");

  const { output } = await (await post("responses")).json();
  await post("responses", { input: [...say(CUE), { ...output[0], summary: [] }, ...say("So?")] });
  expect(sentReasoning()).toBe("Hmm, é.");
});

test("an overflow has the words that LangChain, LiteLLM and Claude Code look for", async () => {
  const { engine, gateway, post } = await setUp();
  engine.script(CUE, refuseAsTooLong);
  const configuration = { baseURL: `${gateway.url}/v1` };
  const model = new ChatOpenAI({
    model: "m",
    apiKey: keyOf("alice"),
    configuration,
    maxRetries: 0,
  });
  await expect(model.invoke(CUE)).rejects.toSatisfy(ContextOverflowError.isInstance);
  const { error } = await (await post("messages")).json();
  expect(error.message).toMatch(/prompt is too long.*this model's maximum context length is/);
});

test("a finish reason of an engine's own keeps the text, and its wait is passed on", async () => {
  const { engine, answer, post } = await setUp();
  answer([{ content: "Again and again" }], "repetition");
  expect((await (await post("chat/completions")).json()).choices).toMatchObject([
    { message: { content: "Again and again" }, finish_reason: "length" },
  ]);

  engine.script(CUE, (response) => response.writeHead(429, { "retry-after": "17" }).end());
  const { status, headers } = await post("messages");
  expect([status, headers.get("retry-after")]).toEqual([503, "17"]);
});

test("message_start has the input tokens that an engine gives early", async () => {
  const { engine, post } = await setUp();
  engine.script(CUE, (response, { body }) => {
    const usage = body.stream_options.continuous_usage_stats && USAGE;
    response.end(sse({ ...delta({ content: "a" }), usage }) + sse(delta({}, "stop")));
  });
  const [start] = await eventsOf(await post("messages", { stream: true }));
  expect(start.message.usage.input_tokens).toBe(50);
});

test("/v1/models gives the context length, and a limit past it is not sent to be refused", async () => {
  const { engine, post, openai } = await setUp({ contextTokens: 8192 });
  expect((await openai.models.list()).data).toMatchObject([{ id: "m", context_length: 8192 }]);
  await post("messages", { max_tokens: 128_000 });
  expect(engine.requestsWith(CUE).map(({ body }) => body.max_tokens)).toEqual([undefined]);
});

/** The compiler's complaints about these values as these types. Extra fields are allowed. */
function typeErrorsIn(values) {
  // The compiler refuses an object that has only extra fields.
  const withKnownField = (key, value) =>
    key === "delta" && value.reasoning ? { ...value, content: null } : value;
  const checks = values.map(
    ([type, value]) => `is<${type}>()(${JSON.stringify(value, withKnownField)});`,
  );
  const folder = scratchFolder({
    "check.mts": [
      'import type OpenAI from "openai-types";',
      'import type Anthropic from "@anthropic-ai/sdk";',
      "declare function is<Type>(): <Value extends Type>(value: Value) => void;",
      ...checks,
    ].join("\n"),
  });
  symlinkSync(resolve("node_modules"), join(folder, "node_modules"), "junction");
  const flags = "--noEmit --strict --skipLibCheck --module nodenext check.mts".split(" ");
  const compiler = resolve("node_modules/typescript/bin/tsc");
  const { stdout, stderr } = spawnSync(process.execPath, [compiler, ...flags], { cwd: folder });
  return `${stdout}${stderr}`;
}

test("replies and stream events have every field that the SDKs' types require", SLOW, async () => {
  const { gateway, answer, post } = await setUp();
  const TYPES = {
    "chat/completions": ["OpenAI.ChatCompletion", "OpenAI.ChatCompletionChunk"],
    responses: ["OpenAI.Responses.Response", "OpenAI.Responses.ResponseStreamEvent"],
    messages: [
      "Anthropic.Message",
      "Anthropic.RawMessageStreamEvent | Omit<Anthropic.ErrorResponse, 'request_id'>",
    ],
  };
  const tools = {
    "chat/completions": [{ type: "custom", custom: { name: "patch" } }],
    responses: [
      ...BODIES.responses.tools,
      { type: "custom", name: "patch" },
      { type: "tool_search", execution: "client" },
    ],
  };
  const calls = ["f", "patch", "tool_search"].map((name, index) => callPiece(index, name, "{}"));
  // The SDK adds this text itself. Its types leave out the null that OpenAI sends before any usage.
  const withText = (reply) => ({ ...reply, output_text: "", usage: reply.usage ?? undefined });

  const values = [];
  for (const reason of ["tool_calls", "length", undefined]) {
    answer([{ reasoning: "Hm." }, { content: "Yes." }, ...calls], reason);
    for (const [api, [wholeType, eventType]] of Object.entries(TYPES)) {
      const fields = { tools: tools[api], stream_options: { include_usage: true } };
      if (reason) values.push([wholeType, withText(await (await post(api, fields)).json())]);
      for (const event of await eventsOf(await post(api, { ...fields, stream: true }))) {
        if (event === "[DONE]" || (api === "chat/completions" && event.error)) continue;
        values.push([
          eventType,
          { ...event, response: event.response && withText(event.response) },
        ]);
      }
    }
  }
  const model = await gateway.client("alice").models.retrieve("m");
  values.push(["OpenAI.Model & Anthropic.ModelInfo", model]);
  values.push([
    "OpenAI.Responses.InputTokenCountResponse",
    await (await post("responses/input_tokens", BODIES.responses)).json(),
  ]);
  values.push([
    "Anthropic.MessageTokensCount",
    await (await post("messages/count_tokens", BODIES.messages)).json(),
  ]);

  expect(values.map(([, value]) => value.type)).toContain("response.failed");
  expect(typeErrorsIn(values)).toBe("");
  expect(typeErrorsIn([["Anthropic.Message", { ...model, type: "message" }]])).toContain(
    "error TS",
  );
});
