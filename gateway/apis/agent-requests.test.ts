// What agents send. The engine is a double, so that a test can see what reaches it and choose the reply.

import { describe, expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { answerWith, callPiece } from "../../testing/engines/scripts.ts";
import { gatewayForTest, keyOf, say } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const CUE = "a-callers-words";
const PNG = "data:image/png;base64,AAAA";
const PARAMETERS = { type: "object", properties: {} };

const fn = (name, fields) => ({ type: "function", name, parameters: PARAMETERS, ...fields });
const chatFn = (name) => ({ type: "function", function: { name, parameters: PARAMETERS } });
const tool = (name, fields) => ({ name, input_schema: PARAMETERS, ...fields });
const namesIn = ({ tools = [] }) => tools.map((each) => each.function.name);

/** `ask` gives the reply, the names of what was dropped, and the last body that the engine got. */
async function setUp({ deltas = [{ content: "ok" }], kind = "vllm", entry, config } = {}) {
  const engine = await startFakeEngine();
  engine.script(CUE, (response) => answerWith(response, deltas));
  const gateway = await gatewayForTest({ models: modelsAt(kind, [engine.url], entry), ...config });
  async function ask(api, fields) {
    const opening = api === "responses" ? { input: CUE } : { messages: say(CUE) };
    const response = await gateway.post("alice", { ...opening, ...fields }, { path: `/v1/${api}` });
    return {
      status: response.status,
      reply: await response.json(),
      dropped: response.headers.get("kvfence-ignored-fields"),
      sent: engine.requestsWith(CUE).at(-1)?.body,
    };
  }
  return { engine, gateway, ask };
}

describe("tools", () => {
  test("a namespace is flattened, and its calls come back and are taken back under it", async () => {
    const { ask } = await setUp({ deltas: [callPiece(0, "files__read", "{}")] });
    const tools = [
      { type: "namespace", name: "files", description: "Files.", tools: [fn("read")] },
    ];
    const { reply, sent } = await ask("responses", { tools });
    expect(sent.tools).toMatchObject([
      { function: { name: "files__read", description: "Files." } },
    ]);
    expect(reply.output).toMatchObject([
      { type: "function_call", namespace: "files", name: "read" },
    ]);

    const result = { type: "function_call_output", call_id: "call_0", output: "text" };
    const next = await ask("responses", { tools, input: [...say(CUE), ...reply.output, result] });
    expect(next.sent.messages[1].tool_calls[0].function.name).toBe("files__read");
  });

  test("two tools cannot hide behind one flat name", async () => {
    const { ask } = await setUp({ deltas: [callPiece(0, "a__b", "{}")] });
    const tools = [fn("a__b"), { type: "namespace", name: "a", tools: [fn("b")] }];
    expect((await ask("responses", { tools })).reply.error.param).toBe("tools.a__b");
  });

  test("a namespace cannot multiply a long name", async () => {
    const { ask } = await setUp();
    const tools = [{ type: "namespace", name: "n".repeat(17_000), tools: [fn("a"), fn("b")] }];
    expect((await ask("responses", { tools })).reply.error.message).toContain("at most 1024");
  });

  test("a custom tool is a function of one string, on Responses and on chat", async () => {
    const { ask } = await setUp({ deltas: [callPiece(0, "patch", '{"input":"+a\\n"}')] });
    const tools = [{ type: "custom", name: "patch" }];
    const { reply, sent } = await ask("responses", { tools });
    expect(sent.tools[0].function.parameters.required).toEqual(["input"]);
    expect(reply.output).toMatchObject([
      { type: "custom_tool_call", name: "patch", input: "+a\n" },
    ]);

    const result = { type: "custom_tool_call_output", call_id: "call_0", output: "Done." };
    const next = await ask("responses", { tools, input: [...say(CUE), ...reply.output, result] });
    const history = [
      { tool_calls: [{ function: { name: "patch", arguments: '{"input":"+a\\n"}' } }] },
      { role: "tool", content: "Done." },
    ];
    expect(next.sent.messages.slice(1)).toMatchObject(history);

    const chatTools = [{ type: "custom", custom: { name: "patch" } }];
    const { message } = (await ask("chat/completions", { tools: chatTools })).reply.choices[0];
    expect(message.tool_calls).toMatchObject([{ type: "custom", custom: { input: "+a\n" } }]);
    const messages = [...say(CUE), message, { role: "tool", content: "Done." }];
    const chat = await ask("chat/completions", { tools: chatTools, messages });
    expect(chat.sent.messages.slice(1)).toMatchObject(history);
  });

  test("a client's tool search and additional tools are ordinary tools", async () => {
    const { ask } = await setUp({ deltas: [callPiece(0, "tool_search", '{"query":"mail"}')] });
    const search = { type: "tool_search", execution: "client", parameters: PARAMETERS };
    const tools = [search, fn("mail", { defer_loading: true })];
    const input = [
      { type: "additional_tools", role: "developer", tools: [fn("more")] },
      ...say(CUE),
    ];
    const { reply, sent } = await ask("responses", { tools, input });
    expect(namesIn(sent)).toEqual(["tool_search", "more"]);
    expect(reply.output).toMatchObject([
      { type: "tool_search_call", arguments: { query: "mail" } },
    ]);

    const found = { type: "tool_search_output", call_id: "call_0", tools: [tools[1]] };
    const next = await ask("responses", { tools, input: [...input, ...reply.output, found] });
    expect(namesIn(next.sent)).toEqual(["tool_search", "more", "mail"]);
    expect(next.sent.messages.at(-1)).toMatchObject({ role: "tool", tool_call_id: "call_0" });
  });

  test.each([
    ["responses", { type: "web_search" }, fn("own"), { type: "web_search" }],
    [
      "messages",
      { type: "web_search_20250305", name: "web" },
      tool("own"),
      { type: "tool", name: "web" },
    ],
  ])(
    "on %s, a hosted tool is refused, or dropped by a policy unless forced",
    async (api, hosted, own, forced) => {
      const { reply } = await (await setUp()).ask(api, { tools: [hosted, own] });
      const policies = { default: { ignoreFields: [reply.error.param] } };
      const { ask } = await setUp({ config: { policies } });
      const { sent, dropped } = await ask(api, { tools: [hosted, own] });
      expect([namesIn(sent), dropped]).toEqual([["own"], `tools.${hosted.type}`]);
      expect((await ask(api, { tools: [hosted, own], tool_choice: forced })).status).toBe(400);
    },
  );

  test("on Messages, a deferred tool is offered once it is referenced", async () => {
    const { ask } = await setUp();
    const tools = [tool("later", { defer_loading: true }), tool("find")];
    expect(namesIn((await ask("messages", { tools })).sent)).toEqual(["find"]);

    const content = [{ type: "tool_reference", tool_name: "later" }];
    const messages = [...say(CUE), ...say([{ type: "tool_result", tool_use_id: "c", content }])];
    const { sent } = await ask("messages", { tools, messages });
    expect(namesIn(sent)).toEqual(["find", "later"]);
    expect(sent.messages[1].content).toContain("later");

    const change = (type, name) => ({ type, tool: { type: "tool_reference", name } });
    const changes = [change("tool_addition", "later"), change("tool_removal", "find")];
    const changed = [...say(CUE), { role: "system", content: changes }];
    expect(namesIn((await ask("messages", { tools, messages: changed })).sent)).toEqual(["later"]);
  });

  test("the older functions and function_call work", async () => {
    const { ask } = await setUp({ deltas: [callPiece(0, "old", "{}")] });
    const fields = { functions: [{ name: "old" }], function_call: { name: "old" } };
    const [choice] = (await ask("chat/completions", fields)).reply.choices;
    expect(choice).toMatchObject({
      message: { function_call: { name: "old", arguments: "{}" } },
      finish_reason: "function_call",
    });
    const messages = [...say(CUE), choice.message, { role: "function", name: "old", content: "r" }];
    const [, call, result] = (await ask("chat/completions", { ...fields, messages })).sent.messages;
    expect(result).toMatchObject({ role: "tool", tool_call_id: call.tool_calls[0].id });
  });

  test("arguments that a model botched do not spoil every later turn", async () => {
    const { ask } = await setUp();
    const call = { type: "function_call", call_id: "c", name: "f", arguments: '{"cut' };
    const { sent } = await ask("responses", { input: [...say(CUE), call] });
    const { arguments: text } = sent.messages[1].tool_calls[0].function;
    expect(JSON.parse(text)).toEqual({ invalid_arguments: '{"cut' });
  });
});

const IMAGE_RESULTS = {
  "chat/completions": {
    messages: [
      ...say(CUE),
      {
        role: "tool",
        tool_call_id: "c",
        content: [{ type: "image_url", image_url: { url: PNG } }],
      },
    ],
  },
  responses: {
    input: [
      ...say(CUE),
      {
        type: "function_call_output",
        call_id: "c",
        output: [{ type: "input_image", image_url: PNG }],
      },
    ],
  },
  messages: {
    messages: [
      ...say(CUE),
      ...say([
        {
          type: "tool_result",
          tool_use_id: "c",
          content: [
            { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } },
          ],
        },
      ]),
    ],
  },
};

describe.each(Object.entries(IMAGE_RESULTS))(
  "an image in a tool's result, on %s",
  (api, fields) => {
    const expectRefusalThenNote = async (ask) => {
      expect((await ask(api, fields)).reply.error.param).toBe("images");
      const [[name, turns]] = Object.entries(fields);
      const { status, sent, dropped } = await ask(api, { [name]: [...turns, ...say("Go on.")] });
      expect([status, dropped]).toEqual([200, "images"]);
      expect(sent.messages.at(-2)).toMatchObject({
        role: "tool",
        content: expect.stringContaining("left out"),
      });
    };

    test("reaches a model that takes images", async () => {
      const { sent, dropped } = await (await setUp()).ask(api, fields);
      expect([sent.messages.slice(1), dropped]).toMatchObject([
        [{ role: "tool" }, { role: "user", content: [{ image_url: { url: PNG } }] }],
        null,
      ]);
    });

    test("is refused where the engine takes none, until its user goes on", async () => {
      await expectRefusalThenNote((await setUp({ kind: "sglang" })).ask);
    });

    test("is refused where the model turns out to take none", async () => {
      const { engine, ask } = await setUp();
      engine.script(CUE, (response, { body }) => {
        if (!JSON.stringify(body).includes(PNG)) answerWith(response, [{ content: "ok" }]);
        else response.writeHead(400).end('{"error":{"message":"m is not a multimodal model"}}');
      });
      await expectRefusalThenNote(ask);
    });
  },
);

describe("on Messages", () => {
  test("a document, a failed result and a final assistant message reach the model", async () => {
    const { ask } = await setUp();
    const document = {
      type: "document",
      title: "Lease",
      source: { type: "text", data: "Rent is 9." },
    };
    const failure = { type: "tool_result", tool_use_id: "c", content: "No file.", is_error: true };
    const messages = [
      ...say(CUE),
      ...say([failure, document]),
      { role: "assistant", content: "It is" },
    ];
    const { sent, dropped } = await ask("messages", { messages });
    expect(sent.messages.slice(1).map(({ content }) => content)).toEqual([
      "[The tool failed.]\nNo file.",
      expect.stringMatching(/Lease\nRent is 9\./),
      "It is",
    ]);
    expect(sent).toMatchObject({ continue_final_message: true, add_generation_prompt: false });
    expect(dropped).toBeNull();
  });

  test("a billing block is dropped, so that the prompt behind it matches", async () => {
    const { gateway } = await setUp({ config: { publicPrompts: { p: { text: "Be an agent." } } } });
    const system = ["x-anthropic-billing-header: cc_version=2.1.a3f;", "Be an agent."];
    const body = { system: system.map((text) => ({ type: "text", text })), messages: say(CUE) };
    const { headers } = await gateway.post("alice", body, { path: "/v1/messages" });
    expect(headers.get("kvfence-public")).toBe("shared");
  });
});

describe("what the SDKs have gained is applied", () => {
  const update = (fields) => ({ type: "configuration_update", ...fields });
  const named = (name, type = "function") => ({ type, name });

  test("a configuration_update changes the tools and the format", async () => {
    const { ask } = await setUp();
    const tools = [fn("a"), { type: "namespace", name: "n", tools: [fn("b")] }];
    const sentAfter = async (...items) =>
      (await ask("responses", { tools, input: [...say(CUE), ...items] })).sent;
    const swap = update({
      tools: { remove: [named("n", "namespace")], add: [{ definition: fn("c") }] },
    });
    expect(namesIn(await sentAfter(swap))).toEqual(["a", "c"]);
    const restore = update({ tools: { replace: [{ reference: named("n", "namespace") }] } });
    expect(namesIn(await sentAfter(swap, restore))).toEqual(["n__b"]);

    const format = { type: "json_schema", name: "later", schema: PARAMETERS };
    const { response_format } = await sentAfter(update({ text: { format } }));
    expect(response_format.json_schema.name).toBe("later");
  });

  test("a result's status, clear_at, examples and a compaction's tools", async () => {
    const { ask } = await setUp();
    const removal = { type: "tool_removal", tool: named("old", "tool_reference") };
    const passing = (content) => ({ role: "system", content, clear_at: "next_user_message" });
    const messages = [
      {
        role: "assistant",
        content: [{ type: "compaction", content: CUE, tool_changes: [removal] }],
      },
      passing("Stale."),
      ...say([{ type: "tool_result", tool_use_id: "c", content: "No.", status: "failed" }]),
      passing("Fresh."),
    ];
    const tools = [tool("old"), tool("new", { input_examples: [{ city: "Oslo" }] })];
    const { sent } = await ask("messages", { messages, tools });
    expect(sent.messages.map(({ content }) => content)).toEqual([
      CUE,
      "[The tool failed.]\nNo.",
      "Fresh.",
    ]);
    expect(sent.tools).toMatchObject([
      { function: { name: "new", description: expect.stringContaining("Oslo") } },
    ]);
  });
});

describe("output limits", () => {
  test("are not cut where no policy sets one", async () => {
    const { ask } = await setUp();
    expect((await ask("messages", { max_tokens: 32_000 })).sent.max_tokens).toBe(32_000);
    expect((await ask("responses", {})).sent).not.toHaveProperty("max_tokens");
  });

  test("need no more of a quota than they did when they were cut to 4,096", async () => {
    const policies = { default: { rate: { tokensPerMinute: 4200, burstSeconds: 60 } } };
    const { ask } = await setUp({ config: { policies } });
    expect((await ask("messages", { max_tokens: 32_000 })).status).toBe(200);
  });
});

test("values that the SDKs' types allow are accepted", async () => {
  const { ask } = await setUp();
  const allowed = (tools) => ({ mode: "required", tools });
  const offersOnlyB = { tools: [{ function: { name: "b" } }], tool_choice: "required" };
  const hostedCall = { type: "server_tool_use", id: "s", name: "web_search", input: {} };
  for (const [api, fields, expected, dropped = null] of [
    ["chat/completions", { reasoning_effort: "max" }, { reasoning_effort: "max" }],
    ["responses", { reasoning: { effort: "max", summary: "auto" } }, { reasoning_effort: "max" }],
    [
      "chat/completions",
      { response_format: { type: "json_schema", json_schema: { name: "n" } } },
      { response_format: { type: "json_object" } },
    ],
    [
      "chat/completions",
      {
        tools: [chatFn("a"), chatFn("b")],
        tool_choice: { type: "allowed_tools", allowed_tools: allowed([chatFn("b")]) },
      },
      offersOnlyB,
    ],
    [
      "responses",
      { tools: [fn("a"), fn("b")], tool_choice: { type: "allowed_tools", ...allowed([fn("b")]) } },
      offersOnlyB,
    ],
    [
      "chat/completions",
      { chat_template_kwargs: { enable_thinking: false } },
      { reasoning_effort: "none" },
    ],
    ["chat/completions", { verbosity: "low", skip_special_tokens: true }, {}, "verbosity"],
    ["messages", { max_tokens: 0 }, { max_tokens: 1 }, "max_tokens"],
    ["responses", { input: [...say(CUE), { type: "tool_search_call", call_id: "c" }] }, {}],
    ["responses", { background: true, top_logprobs: 2 }, {}, "top_logprobs, background"],
    [
      "responses",
      { input: [{ type: "web_search_call" }, ...say(CUE)] },
      {},
      "input.web_search_call",
    ],
    ["messages", { thinking: { type: "between_tools" } }, { reasoning_effort: "none" }],
    [
      "responses",
      { prompt_cache_options: { prewarm: true } },
      { max_tokens: 1 },
      "prompt_cache_options",
    ],
    [
      "messages",
      { messages: [{ role: "assistant", content: [hostedCall] }, ...say(CUE)] },
      {},
      "content.server_tool_use",
    ],
  ]) {
    const answer = await ask(api, fields);
    expect(answer, JSON.stringify(fields)).toMatchObject({ status: 200, sent: expected, dropped });
    expect(answer.sent).not.toHaveProperty("chat_template_kwargs");
  }
});

test("a base URL may lack /v1 or have it twice, and a key may be in api-key", async () => {
  const { gateway } = await setUp();
  const headers = { "api-key": keyOf("alice") };
  const body = JSON.stringify({ model: "m", messages: say(CUE) });
  for (const path of ["/chat/completions", "/messages", "/v1/v1/messages"]) {
    expect((await fetch(gateway.url + path, { method: "POST", headers, body })).status).toBe(200);
  }
  expect((await fetch(`${gateway.url}/models`, { headers })).status).toBe(200);
});

test(
  "the built-in worker leaves out what it cannot do if a policy lets it, and says so",
  SLOW,
  async () => {
    const policies = { default: { ignoreFields: ["prefill", "images"] } };
    const gateway = await gatewayForTest({ policies });
    const messages = [...IMAGE_RESULTS.messages.messages, { role: "assistant", content: "It is" }];
    const body = { messages, max_tokens: 1, output_config: { effort: "high" }, stream: true };
    const response = await gateway.post("alice", body, { path: "/v1/messages" });
    expect(response.headers.get("kvfence-ignored-fields")).toBe(
      "reasoning_effort, prefill, images",
    );
    expect(await response.text()).toMatch(/message_start.*"input_tokens":[1-9]/);
  },
);
