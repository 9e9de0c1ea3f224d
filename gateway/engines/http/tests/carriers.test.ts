// The engine is a double, so that it can leak through one carrier of text and no other.
// real-caches.test.ts has the real engines.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { modelsAt, sse, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import { callChunk, finishChunk } from "../../../../testing/engines/scripted-gateway.ts";
import { configOf, freshText, gatewayForTest, say, under } from "../../../../testing/gateway.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const toolWith = (description, fields) => ({
  type: "function",
  function: { name: "mine", description, ...fields },
});
const schemaWith = (name) => ({ type: "object", properties: { [name]: { type: "string" } } });

async function setUp(behaviour, settings, kind = "vllm") {
  const engine = await startFakeEngine(behaviour);
  const models = modelsAt(kind, [engine.url], settings);
  const gateway = await gatewayForTest({ models });
  async function send(name, fields) {
    const path = fields.prompt ? "/v1/completions" : undefined;
    const messages = fields.prompt ? undefined : say("Hello");
    return (await gateway.post(name, { messages, ...fields }, { path })).json();
  }
  const findings = async () =>
    JSON.stringify((await assessDeployment(configOf({ models }))).models[0].replicas[0].findings);
  return { engine, gateway, send, findings };
}

const hasSystem = ({ messages }) => messages?.[0].role === "system";

describe.each([
  [
    "user text",
    (text) => ({ messages: say(text) }),
    (body) => body.messages && !hasSystem(body) && !body.tools,
  ],
  ["system text", (text) => ({ messages: under(text, "Hello") }), hasSystem],
  ["tools", (text) => ({ tools: [toolWith(text)] }), (body) => body.tools],
  [
    "a message to continue",
    (text) => ({
      messages: [...say("Hello"), { role: "assistant", content: text }],
      continue_final_message: true,
    }),
    (body) => body.continue_final_message,
  ],
  ["a text completion", (text) => ({ prompt: text }), (body) => body.prompt],
])("a secret in %s", (_, requestWith, isCarrier) => {
  const leaking = { saltOf: (body) => (isCarrier(body) ? "none" : body.cache_salt) };
  async function hitsOf({ send }) {
    const request = requestWith(freshText(300));
    const hits = [];
    for (const name of ["alice", "zoe", "alice"]) {
      const { usage, error } = await send(name, request);
      hits.push(error?.code ?? usage.prompt_tokens_details.cached_tokens >= 300);
    }
    return hits;
  }

  test("is hit by its owner alone on a sound engine", async () => {
    expect(await hitsOf(await setUp({}))).toEqual([false, false, true]);
  });

  test("is never sent to an engine that leaks it, and would leak without the probe", async () => {
    expect(await hitsOf(await setUp(leaking))).toEqual(Array(3).fill("isolation_failed"));
    expect(await hitsOf(await setUp(leaking, { verify: false }))).toEqual([false, true, true]);
  });
});

test(
  "with no salt, a text completion is refused, or under cache: none is sent unchanged",
  SLOW,
  async () => {
    const prompt = `CUE ${freshText(300)}`;
    const marking = await setUp({}, {}, "llamacpp");
    const { error } = await marking.send("alice", { prompt });
    expect(error).toMatchObject({ code: "shape_not_isolable", param: "prompt" });
    expect(error.message).toContain("cache: none");
    expect(marking.engine.requestsWith("CUE")).toEqual([]);

    // With no cache the probe goes by time, so on a busy machine it may need several rounds.
    const { engine, send } = await setUp({}, { cache: "none", probeIntervalMs: 500 }, "llamacpp");
    await expect.poll(() => send("bob", { prompt: "a" })).toHaveProperty("usage");
    for (const name of ["alice", "zoe"]) {
      expect((await send(name, { prompt })).usage.prompt_tokens_details.cached_tokens).toBe(0);
    }
    expect(engine.requestsWith("CUE").at(-1).body).toMatchObject({ prompt, cache_prompt: false });
  },
);

/** Takes 150 ms for each grammar whose key it has not seen, and records whether it had. */
function grammarCache(keyOf) {
  const keys = new Set();
  const hits = [];
  async function compile(body) {
    const key = keyOf(body);
    if (!key) return;
    hits.push(keys.has(key));
    if (!keys.has(key)) await sleep(150);
    keys.add(key);
  }
  return { compile, hits };
}

/** As XGrammar's cache of rules, which no comment splits. */
const rulesOf = ({ response_format }) =>
  JSON.stringify(response_format?.json_schema.schema.properties);
const isForced = ({ tool_choice = "auto" }) => tool_choice !== "auto";
const formatWith = (name) => ({
  response_format: { type: "json_schema", json_schema: { name: "a", schema: schemaWith(name) } },
});
const toolsWith = (name) => ({ tools: [toolWith("", { parameters: schemaWith(name) })] });
const forcedWith = (name) => ({ ...toolsWith(name), tool_choice: "required" });

async function grammarHitsOf({ send }, cache, request) {
  const hits = [];
  for (const name of ["alice", "zoe", "alice"]) {
    const { error } = await send(name, request);
    hits.push(error?.code ?? cache.hits.at(-1));
  }
  return hits;
}

describe.each([
  ["a schema", formatWith, rulesOf],
  ["a forced call", forcedWith, (body) => isForced(body) && JSON.stringify(body.tools)],
  ["offered tools", toolsWith, (body) => !isForced(body) && JSON.stringify(body.tools)],
])("the grammar of %s", (_, requestWith, keyOf) => {
  test("is refused where the cache is shared, and would leak without the probe", SLOW, async () => {
    const cache = grammarCache(keyOf);
    const probed = await setUp(cache);
    const { error } = await probed.send("alice", requestWith("secret"));
    expect(error).toMatchObject({
      code: "shape_not_isolable",
      message: expect.stringContaining("backend=guidance"),
    });
    expect(probed.engine.requestsWith("secret")).toEqual([]);
    expect((await probed.send("alice", {})).choices).toHaveLength(1);

    const unprobed = await setUp(cache, { verify: false });
    expect(await grammarHitsOf(unprobed, cache, requestWith("secret"))).toEqual([
      false,
      true,
      true,
    ]);
  });

  test("is reused by its owner alone where the cache is split", SLOW, async () => {
    const cache = grammarCache((body) => keyOf(body) && keyOf(body) + body.cache_salt);
    expect(await grammarHitsOf(await setUp(cache), cache, requestWith("a"))).toEqual([
      false,
      false,
      true,
    ]);
  });
});

test("doctor names the kind of request that is refused, and the setting", SLOW, async () => {
  const { findings } = await setUp(grammarCache(rulesOf));
  expect(await findings()).toMatch(/^[^}]*a JSON schema are refused.*backend=guidance[^{]*$/);
});

test("a grammar cache that turns up later is caught by a routine probe", SLOW, async () => {
  const { engine, send } = await setUp({}, { probeIntervalMs: 200 });
  const outcome = async () => (await send("alice", formatWith("a"))).error?.code;
  expect(await outcome()).toBeUndefined();
  engine.compile = grammarCache(rulesOf).compile;
  await expect.poll(outcome).toBe("shape_not_isolable");
});

test(
  "a cache that is keyed on a grammar's text is split by tags, which no caller sees",
  SLOW,
  async () => {
    const cache = grammarCache((body) =>
      JSON.stringify(
        isForced(body) ? body.tools.map((tool) => tool.function.name) : body.response_format,
      ),
    );
    const sglang = await setUp(cache, { allowFields: ["regex"] }, "sglang");
    for (const request of [formatWith("a"), forcedWith("a")]) {
      expect(await grammarHitsOf(sglang, cache, request)).toEqual([false, false, true]);
    }
    sglang.engine.script("Call it", (response, { body }) => {
      const call = { index: 0, id: "a", function: { name: body.tools[0].function.name } };
      const chunk = { choices: [{ index: 0, delta: { tool_calls: [call] } }] };
      response.end([chunk, finishChunk("tool_calls")].map(sse).join(""));
    });
    const { choices } = await sglang.send("alice", {
      ...forcedWith("a"),
      messages: say("Call it"),
    });
    expect(choices[0].message.tool_calls[0].function.name).toBe("mine");
    expect((await sglang.send("alice", { regex: "a+" })).error).toMatchObject({ param: "regex" });
  },
);

test(
  "where a limit of one call would need a shared grammar, the gateway keeps it",
  SLOW,
  async () => {
    const { engine, send } = await setUp(
      grammarCache((body) => isForced(body) && JSON.stringify(body.tools)),
    );
    const chunks = [callChunk(0, "{}", "a"), callChunk(1, "{}", "b"), finishChunk("tool_calls")];
    engine.script("Call it", (response) => response.end(chunks.map(sse).join("")));
    const request = { ...toolsWith("a"), messages: say("Call it"), parallel_tool_calls: false };
    expect((await send("alice", request)).choices[0].message.tool_calls).toHaveLength(1);
    expect(engine.requestsWith("Call it")[0].body).not.toHaveProperty("parallel_tool_calls");
  },
);

test("an engine that takes no tools says so at once, and serves the rest", async () => {
  const intercept = ({ body }, response) =>
    body?.tools && response.writeHead(400).end('"auto" tool choice requires a parser');
  const { send } = await setUp({ intercept });
  expect((await send("alice", toolsWith("a"))).error).toMatchObject({
    code: "engine_rejected",
    message: expect.stringContaining("without support for tool calls"),
  });
  expect((await send("alice", {})).choices).toHaveLength(1);
});

test.each([
  [{ speculative_algorithm: "NGRAM" }, "--speculative-algorithm NGRAM"],
  [{ tokenizer_backend: "fastokens" }, "--tokenizer-backend fastokens"],
])("SGLang with %o gets no private text", async (flags, flag) => {
  const intercept = ({ route }, response) =>
    route === "/server_info" && response.end(JSON.stringify(flags));
  const { send, findings } = await setUp({ intercept }, {}, "sglang");
  expect((await send("alice", {})).error.code).toBe("isolation_failed");
  expect(await findings()).toContain(flag);
});

test.each(["/v1/chat/completions", "/v1/messages/count_tokens", "/tokenize"])(
  "%s gives SGLang's template the caller's domain",
  async (path) => {
    let seen;
    const intercept = ({ body }) => {
      if (JSON.stringify(body?.messages)?.includes("CUE")) seen = body.chat_template_kwargs;
    };
    const { gateway } = await setUp({ intercept }, {}, "sglang");
    const tags = [];
    for (const name of ["alice", "zoe", "alice"]) {
      await (await gateway.post(name, { messages: say("CUE") }, { path })).text();
      tags.push(seen.kvfence_domain);
    }
    expect(tags.map((tag) => tag === tags[0])).toEqual([true, false, true]);
  },
);

test.each([
  ["drops", 200, "isolation_failed"],
  ["takes", 400, undefined],
])("a multimodal Qwen4 whose tokenizer %s template arguments", async (_, status, code) => {
  const model = JSON.stringify({ model_type: "qwen4", has_image_understanding: true });
  const intercept = ({ route, body }, response) =>
    (route === "/model_info" && response.end(model)) ||
    (body?.chat_template_kwargs?.tokenize && response.writeHead(status).end("{}"));
  const { send } = await setUp({ intercept }, {}, "sglang");
  expect((await send("alice", {})).error?.code).toBe(code);
});

test("vLLM's Rust frontend gets no private text unless the plugin chose its tokenizer", async () => {
  const version = JSON.stringify({ version: "0.36.0", rust_frontend_version: "0.36.0" });
  const intercept = ({ route }, response) => route === "/version" && response.end(version);
  const { send, findings } = await setUp({ intercept });
  expect((await send("alice", {})).error.code).toBe("isolation_failed");
  expect(await findings()).toContain("VLLM_USE_RUST_FRONTEND=0");
});

test(
  "a shared grammar cache stays closed when load would later hide it, until the engine restarts",
  SLOW,
  async () => {
    const { engine, send } = await setUp(grammarCache(rulesOf), { probeIntervalMs: 100 });
    const outcome = async () => (await send("alice", formatWith("a"))).error?.code;
    expect(await outcome()).toBe("shape_not_isolable");
    engine.compile = () => {};
    const laterCount = engine.requests.length + 300;
    await expect.poll(() => engine.requests.length).toBeGreaterThan(laterCount);
    expect(await outcome()).toBe("shape_not_isolable");
    engine.startedAt = "later";
    await expect.poll(outcome).toBeUndefined();
  },
);

test("a slow engine with a small context is probed with specimens that fit it", async () => {
  const intercept = async ({ route, body }, response) => {
    if (route !== "/completions") return false;
    if (body.messages?.length === 1 && body.messages[0].content === "a" && !body.tools)
      await sleep(200);
    return body.tools?.length > 30 && response.writeHead(400).end("exceeds the context size");
  };
  const { send } = await setUp({ intercept });
  await expect.poll(async () => (await send("alice", toolsWith("a"))).error?.code).toBeUndefined();
});

test("an engine that splits grammars by salt gets none under a public prompt's", SLOW, async () => {
  const cache = grammarCache(
    (body) => isForced(body) && JSON.stringify(body.tools) + body.cache_salt,
  );
  const engine = await startFakeEngine(cache);
  const text = freshText(300);
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    publicPrompts: { p: { text } },
  });
  const send = async (name, fields) => (await gateway.post(name, fields)).json();
  const request = { ...forcedWith("a"), messages: under(text, "Hello") };
  expect(await grammarHitsOf({ send }, cache, request)).toEqual([false, false, true]);
});

test("the tokenizer's cache is full of the gateway's words before a caller's text arrives, though a request fails", async () => {
  const words = new Set();
  let fillCount = 0;
  const intercept = ({ route, body }, response) => {
    const isFill = route === "/tokenize" && body.prompt?.length > 1000;
    if (isFill && ++fillCount === 2) return response.writeHead(500).end();
    if (isFill || JSON.stringify(body ?? "").includes("Zanzibar")) {
      const text = body.prompt ?? body.messages[0].content;
      for (const word of text.split(" ")) if (words.size < 10_000) words.add(word);
    }
    return isFill && response.end('{"tokens":[1,2]}');
  };
  const { send } = await setUp({ intercept }, {}, "sglang");
  const outcome = async () => (await send("alice", { messages: say("Zanzibar") })).error?.code;
  await expect.poll(outcome).toBeUndefined();
  expect([words.size, words.has("Zanzibar")]).toEqual([10_000, false]);
});
