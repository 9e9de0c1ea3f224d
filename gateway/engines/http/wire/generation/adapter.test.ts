// The engine is a double, which records what it is sent and answers as a test scripts it.
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { expect, test } from "vitest";
import {
  delta,
  modelsAt,
  sse,
  startFakeEngine,
} from "../../../../../testing/engines/fake-engine.ts";
import { eventsOf, gatewayForTest, keyOf, say, under } from "../../../../../testing/gateway.ts";
import { SLOW } from "../../../../../testing/slow.ts";

const CUE = "a-callers-words";
const messages = say(CUE);

async function setUp(kind = "vllm", settings = {}, config = {}) {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt(kind, [engine.url], settings),
    ...config,
  });
  return { engine, gateway, sent: () => engine.requestsWith(CUE).at(-1) };
}

const STEERING =
  `kv_transfer_params ec_transfer_params vllm_xargs chat_template chat_template_kwargs
  documents add_special_tokens truncate_prompt_tokens truncation_side
  prompt_embeds mm_processor_kwargs priority request_id session_id return_token_ids extra_key
  input_ids rid session_params custom_params bootstrap_host routed_dp_rank mm_hashes
  id_slot cache_prompt n_cache_reuse n_keep n_discard verbose timings_per_token return_progress
  response_fields speculative.n_max cache_salt user prompt_cache_key`.split(/\s+/);

test.each(["vllm", "sglang", "llamacpp", "openai"])(
  "no steering field or header reaches %s",
  async (kind) => {
    const { gateway, sent } = await setUp(
      kind,
      {
        apiKey: "engine-key",
        upstreamModel: "up",
        allowFields: ["top_k"],
      },
      {
        policies: {
          default: { ignoreFields: [...STEERING, "messages.tools", "messages.content.uuid"] },
        },
      },
    );
    const fields = Object.fromEntries(STEERING.map((name) => [name, "steer"]));
    const nested = [
      { role: "user", content: [{ type: "text", text: CUE, uuid: "steer" }], tools: ["steer"] },
    ];
    const headers = {
      "x-data-parallel-rank": "steer",
      "x-conversation-id": "steer",
      "x-request-id": "steer",
    };
    await gateway.chat("alice", nested, { ...fields, top_k: 7 }, headers);

    expect(JSON.stringify(sent())).not.toMatch(/steer|alice/);
    expect(sent().headers.authorization).toBe("Bearer engine-key");
    const own =
      kind === "llamacpp"
        ? { n_cache_reuse: 0, cache_prompt: true, timings_per_token: true }
        : { cache_salt: expect.stringMatching(/^[0-9a-f]{64}$/) };
    expect(sent().body).toEqual({
      ...own,
      ...(kind === "sglang" && {
        chat_template_kwargs: { kvfence_domain: expect.any(String), padding: false },
      }),
      model: "up",
      messages: [
        { role: "user", content: kind === "llamacpp" ? expect.stringContaining(CUE) : CUE },
      ],
      max_tokens: 1,
      temperature: 0,
      top_k: 7,
      stream: true,
      stream_options: {
        include_usage: true,
        continuous_usage_stats: kind === "vllm" || kind === "sglang" || undefined,
      },
    });
  },
);

test.each([true, false])(
  "nothing of the engine's own reaches a caller, streamed: %s",
  async (stream) => {
    const { engine, gateway } = await setUp();
    const leak = {
      timings: { cache_n: "leak" },
      sglext: "leak",
      id: "leak",
      model: "leak",
      system_fingerprint: "leak",
    };
    const usage = {
      prompt_tokens: 5,
      completion_tokens: 1,
      prompt_tokens_details: { created_cache_tokens: "leak" },
    };
    engine.script(CUE, (response) => {
      response.setHeader("endpoint-load-metrics", "leak");
      response.end(
        `: leak\n\n${sse({ ...delta({ content: "hi", token_ids: "leak" }, "stop"), ...leak, usage })}`,
      );
    });
    const response = await gateway.post("alice", {
      messages,
      stream,
      stream_options: { include_usage: true },
    });
    const seen = JSON.stringify([...response.headers]) + (await response.text());
    expect(seen).toContain('"prompt_tokens":5');
    expect(seen).not.toMatch(/leak|cached_tokens/);
  },
);

test("interleaved tool calls and reasoning come through to the official client", async () => {
  const { engine, gateway, sent } = await setUp();
  const piece = (index, text, name) =>
    sse(
      delta({
        tool_calls: [{ index, id: name && `id-${name}`, function: { name, arguments: text } }],
      }),
    );
  const pieces = [piece(0, '{"a"', "f"), piece(1, '{"b"', "g"), piece(0, ":1}"), piece(1, ":2}")];
  engine.script(CUE, (response) =>
    response.end(
      [sse(delta({ reasoning: "hm" })), ...pieces, sse(delta({}, "tool_calls"))].join(""),
    ),
  );

  const tools = ["f", "g"].map((name) => ({
    type: "function",
    function: { name, parameters: { type: "object" } },
  }));
  const request = { model: "m", messages, tools, tool_choice: "required", reasoning_effort: "low" };
  const { completions } = gateway.client("alice").chat;
  for (const reply of [
    await completions.create(request),
    await completions.stream(request).finalChatCompletion(),
  ]) {
    expect(reply.choices[0]).toMatchObject({
      finish_reason: "tool_calls",
      message: {
        reasoning_content: "hm",
        tool_calls: [
          { id: "id-f", type: "function", function: { name: "f", arguments: '{"a":1}' } },
          { id: "id-g", type: "function", function: { name: "g", arguments: '{"b":2}' } },
        ],
      },
    });
  }
  expect(sent().body).toMatchObject({ tools, tool_choice: "required", reasoning_effort: "low" });
});

test("llama.cpp gets a named tool and an effort in the forms it acts on", SLOW, async () => {
  const { gateway, sent } = await setUp("llamacpp", { templateArguments: { tone: "dry" } });
  const tools = ["f", "g"].map((name) => ({ type: "function", function: { name } }));
  await gateway.chat("alice", messages, { tools, tool_choice: tools[1], reasoning_effort: "none" });
  expect(sent().body).toMatchObject({
    tools: [tools[1]],
    tool_choice: "required",
    chat_template_kwargs: { tone: "dry", reasoning_effort: "none", enable_thinking: false },
  });
});

test("tools registered with a prompt are warmed with it, and publicMode: copy changes no prompt", async () => {
  const tools = [{ type: "function", function: { name: "f", description: "d".repeat(200) } }];
  const publicPrompts = { p: { text: "The registered text.", tools } };
  const { engine } = await setUp("vllm", {}, { publicPrompts });
  // Twice each, since a model with sliding-window layers keeps a prefix only where prompts fork.
  const warmedTools = engine.requestsWith("The registered text.").map(({ body }) => body.tools);
  // A caller's own tools may follow the registered ones, which gives another opening.
  const followed = [...tools, expect.anything()];
  expect(warmedTools).toEqual([undefined, undefined, tools, tools, followed, followed]);

  const { gateway, sent } = await setUp("vllm", { publicMode: "copy" }, { publicPrompts });
  const reply = await gateway.chat("alice", under("The registered text.", CUE));
  expect([reply.headers.get("kvfence-public"), sent().body.messages]).toEqual([
    "copy",
    under("The registered text.", CUE),
  ]);
});

test("images get an id for each domain on vLLM, and a policy may have a note stand in where that cannot be done", async () => {
  const picture = (url = "data:image/png;base64,AAAA") =>
    say([
      { type: "text", text: CUE },
      { type: "image_url", image_url: { url }, uuid: "mine" },
    ]);
  const policies = { default: { ignoreFields: ["images", "messages.content.uuid"] } };
  const { engine, gateway, sent } = await setUp("vllm", {}, { policies });
  engine.script(CUE, (response) => response.end(sse(delta({ content: "a cat" }, "stop"))));
  const ids = [];
  for (const name of ["alice", "alice", "bob"]) {
    await gateway.chat(name, picture());
    ids.push(sent().body.messages[0].content[1].uuid);
  }
  expect(ids).toEqual([
    expect.stringMatching(/^[0-9a-f]{64}$/),
    ids[0],
    expect.not.stringMatching(ids[0]),
  ]);

  const contentSentFor = async (messages) => {
    await gateway.chat("alice", messages);
    return sent().body.messages[0].content;
  };
  const note = expect.stringContaining("An image was left out");
  expect(await contentSentFor(picture(`${engine.url}/a.png`))).toEqual(note);
  engine.version = "0.9.2";
  await expect.poll(() => contentSentFor(picture()).catch(String)).toEqual(note);
});

test.each(["", "/", "/v1", "/v1/", "/llm/one", "/llm/one/v1/"])(
  "an engine URL may end in %j",
  async (ending) => {
    const engine = await startFakeEngine();
    await (await gatewayForTest({ models: modelsAt("vllm", [engine.url + ending]) })).chat(
      "alice",
      messages,
    );
    expect(engine.requestsWith(CUE).at(-1).url).toBe(
      `${ending.includes("llm") ? "/llm/one" : ""}/v1/chat/completions`,
    );
  },
);

test("half a surrogate pair is replaced wherever it is, and text that looks like one is not", async () => {
  const { gateway, sent } = await setUp();
  const tools = [{ type: "function", function: { name: "f", description: "\ud83d \\ud83d 😀" } }];
  await gateway.chat("alice", messages, { tools });
  expect(sent().body.tools[0].function.description).toBe("\ufffd \\ud83d 😀");
});

test("engine errors get our own status and words", async () => {
  const { engine, gateway } = await setUp();
  for (const [engineStatus, text, status, code] of [
    [400, "maximum context length", 400, "context_length_exceeded"],
    [422, "bad", 400, "engine_rejected"],
    [401, "bad key", 502, "engine_failed"],
    [429, "busy", 503, "overloaded"],
    [500, "x".repeat(1_000_000), 502, "engine_failed"],
  ]) {
    engine.script(CUE, (response) => response.writeHead(engineStatus).end(`${text} ${CUE}`));
    const response = await gateway.post("alice", { messages });
    const body = await response.text();
    expect([response.status, JSON.parse(body).error.code]).toEqual([status, code]);
    expect(body + JSON.stringify(gateway.logs)).not.toContain(CUE);
  }
});

test("an output limit past the room in the context gives way to the engine's own", async () => {
  const { engine, gateway } = await setUp();
  engine.script(CUE, (response, { body }) =>
    body.max_tokens
      ? response.writeHead(400).end("maximum context length")
      : response.end(sse(delta({ content: "fits" }, "length"))),
  );
  expect((await gateway.chat("alice", messages, { max_tokens: null })).text).toBe("fits");
});

test.each([
  ["vllm", 4096, "maximum context length"],
  ["vllm", 2 ** 20, "maximum context length"],
  ["openai", 4090, "maximum context length"],
  [
    "sglang",
    4096,
    `maximum context length is 4096 tokens: ${CUE.length} tokens from the input messages`,
  ],
])(
  "on %s, a text completion with the limit %i fills the room",
  async (kind, max_tokens, refusal) => {
    const engine = await startFakeEngine({ contextTokens: kind === "sglang" ? 8192 : 4096 });
    engine.script(CUE, (response, { body: { max_tokens: limit = 16 } }) =>
      limit + CUE.length > 4096
        ? response.writeHead(400).end(refusal)
        : response.end(sse(delta({ content: String(limit) }, "length"))),
    );
    const gateway = await gatewayForTest({ models: modelsAt(kind, [engine.url]) });
    const request = { model: "m", prompt: CUE, max_tokens };
    const reply = await gateway.client("alice").completions.create(request);
    expect(reply.choices[0].text).toBe(String(4096 - CUE.length));
  },
);

test.each([
  ["stalls", () => {}, "engine_timeout"],
  ["ends early", (response) => response.end(), "engine_failed"],
  ["drops the connection", (response) => response.destroy(), "engine_failed"],
])(
  "each event is sent at once, and a stream that then %s ends in an error",
  async (_, goOn, code) => {
    const { engine, gateway } = await setUp("vllm", {}, { limits: { stallTimeoutMs: 1000 } });
    let upstream;
    engine.script(CUE, (response) => {
      upstream = response;
      response.write(sse(delta({ content: "a" })));
    });
    const response = await gateway.post("alice", { messages, stream: true });
    goOn(upstream);
    expect((await eventsOf(response)).slice(1)).toMatchObject([
      delta({ content: "a" }),
      { error: { code } },
    ]);
  },
);

test("an engine that sends no first token is timed out and hung up on", async () => {
  const { engine, gateway } = await setUp("vllm", {}, { limits: { firstTokenTimeoutMs: 300 } });
  let closed;
  engine.script(CUE, (response) => {
    closed = once(response, "close");
    response.write(sse(delta({ role: "assistant", content: "" })));
  });
  expect((await gateway.post("alice", { messages, stream: true })).status).toBe(504);
  await closed;
});

test.each([true, false])(
  "a client's hang-up reaches the engine, after a first token: %s",
  async (hasStarted) => {
    const { engine, gateway } = await setUp("vllm", {}, { limits: { maxRequestsPerReplica: 1 } });
    const cancel = new AbortController();
    let closed;
    engine.script(CUE, (response) => {
      closed = once(response, "close");
      if (hasStarted) response.write(sse(delta({ content: "a" })));
      else cancel.abort();
    });
    await gateway
      .post("alice", { messages, stream: true }, { signal: cancel.signal })
      .catch(() => {});
    cancel.abort();
    await closed;
    expect((await gateway.chat("alice", say("the one place is free again"))).text).toBe("ok");
  },
);

test("a client that stops reading holds the engine back, and is then cut off", SLOW, async () => {
  const config = {
    limits: { slowReaderTimeoutMs: 500 },
    policies: { default: { maxOutputTokens: 1_000_000 } },
  };
  const { engine, gateway } = await setUp("vllm", {}, config);
  let writtenBytes = 0;
  const closed = new Promise((resolve) => {
    engine.script(CUE, (response) => {
      const frame = sse(delta({ content: "x".repeat(4000) }));
      const pump = () => {
        do writtenBytes += frame.length;
        while (response.write(frame));
      };
      response.on("drain", pump).on("close", resolve);
      pump();
    });
  });
  const headers = { authorization: `Bearer ${keyOf("alice")}` };
  const client = httpRequest(
    `${gateway.url}/v1/chat/completions`,
    { method: "POST", headers },
    () => {},
  );
  client.on("error", () => {}).end(JSON.stringify({ model: "m", messages, stream: true }));
  await closed;
  client.destroy();
  expect(writtenBytes).toBeLessThan(64 * 1024 * 1024);
});
