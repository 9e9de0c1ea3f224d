// @module-tag heavy
// Each engine's real caches beside its prefix cache, on default settings and on those that mend them.
import { afterAll, describe, expect, test } from "vitest";
import { freshLetters } from "../../../../proto/support/filler-text.ts";
import { quickAudit } from "../../../../testing/audit.ts";
import { ENGINE_KEY, startLlamaServer } from "../../../../testing/engines/llama-server.ts";
import { PLUGIN_ENGINES } from "../../../../testing/engines/plugin-engine.ts";
import { isEngineWanted, sharedEngine } from "../../../../testing/engines/python-engine.ts";
import { gatewayForTest, say } from "../../../../testing/gateway.ts";

const IN_A_SCHEMA = { secretIn: "schema", promptTokens: 128, outputTokens: 1 };
const SCHEMA = {
  type: "object",
  properties: { a: { enum: ["b"] } },
  required: ["a"],
  additionalProperties: false,
};
const TOOLS = [{ type: "function", function: { name: "look_up", parameters: SCHEMA } }];
const REQUESTS = {
  schema: { response_format: { type: "json_schema", json_schema: { name: "a", schema: SCHEMA } } },
  forcedCall: { tools: TOOLS, tool_choice: { type: "function", function: { name: "look_up" } } },
  offeredTools: { tools: TOOLS, parallel_tool_calls: false },
};
const SERVED = { schema: "served", forcedCall: "served", offeredTools: "served" };
const REFUSED = { ...SERVED, schema: "shape_not_isolable", forcedCall: "shape_not_isolable" };

function engineWith(engine, flags = "", env = {}) {
  const shared = sharedEngine(engine, flags.split(" ").filter(Boolean), env);
  afterAll(() => shared.stop());
  return shared.entry;
}

async function outcomesOn(gateway) {
  const outcomes = {};
  for (const [kind, fields] of Object.entries(REQUESTS)) {
    const reply = await gateway.post("alice", { messages: say("Hi"), max_tokens: 1, ...fields });
    outcomes[kind] = (await reply.json()).error?.code ?? "served";
  }
  return outcomes;
}

/** What rare words take at best when they are sent again, as a share of what new ones do. */
async function repeatedWordsShare({ engine, urls }) {
  async function timeOf(prompt) {
    const startedMs = performance.now();
    const reply = await fetch(urls[0] + (engine === "sglang" ? "/v1/tokenize" : "/tokenize"), {
      method: "POST",
      headers: { authorization: `Bearer ${ENGINE_KEY}`, "content-type": "application/json" },
      body: JSON.stringify({ model: "m", prompt }),
    });
    expect((await reply.json()).count).toBeGreaterThan(1000);
    return performance.now() - startedMs;
  }
  const rareWords = () => Array.from({ length: 50 }, () => freshLetters(240)).join(" ");
  // These start all of the server's threads. A random order then reaches each one's caches.
  await Promise.all(Array.from({ length: 16 }, () => timeOf(rareWords())));
  const [text, newMs, againMs] = [rareWords(), [], []];
  for (let round = 0; round < 300; round++) {
    const arms = [
      async () => newMs.push(await timeOf(rareWords())),
      async () => againMs.push(await timeOf(text)),
    ];
    for (const arm of Math.random() < 0.5 ? arms : arms.toReversed()) await arm();
  }
  // One open cache among twenty would still decide this, and one lucky request would not.
  const fifthLeast = (timesMs) => timesMs.sort((left, right) => left - right)[4];
  return fifthLeast(againMs) / fifthLeast(newMs);
}

describe.each(["vllm", "sglang"].filter(isEngineWanted))("%s on default settings", (engine) => {
  const entryFor = engineWith(engine);

  test("remembers a caller's words, until the gateway has filled that cache", async (context) => {
    const entry = await entryFor(context);
    expect(await repeatedWordsShare(entry)).toBeLessThan(0.88);
    await gatewayForTest({ models: { m: entry } });
    expect(await repeatedWordsShare(entry)).toBeGreaterThan(0.88);
  });

  test("leaks a schema, so the gateway refuses schemas and forced calls", async (context) => {
    const entry = await entryFor(context);
    const keys = { victimKey: ENGINE_KEY, probeKey: [ENGINE_KEY] };
    expect((await quickAudit(entry.urls[0], { ...IN_A_SCHEMA, ...keys })).verdict).toBe("leak");
    const gateway = await gatewayForTest({ models: { m: entry } });
    await expect.poll(() => outcomesOn(gateway)).toEqual(REFUSED);
  });
});

describe.each(PLUGIN_ENGINES)("%s with the plugin", (engine) => {
  const entryFor = engineWith(engine, "--plugin");

  test("remembers no words", async (context) => {
    expect(await repeatedWordsShare(await entryFor(context))).toBeGreaterThan(0.88);
  });

  test("serves every grammar, and only a schema's owner finds it compiled", async (context) => {
    const gateway = await gatewayForTest({ models: { m: await entryFor(context) } });
    expect(await outcomesOn(gateway)).toEqual(SERVED);
    const { verdict, control } = await quickAudit(gateway.url, IN_A_SCHEMA);
    expect([verdict, control.status]).toEqual(["bounded", "passed"]);
  });
});

const MENDED = {
  vllm: ["--structured-outputs-config.backend=guidance", { VLLM_ENFORCE_STRICT_TOOL_CALLING: "0" }],
  // The test model lacks the special tokens that llguidance wants for Qwen's calls.
  sglang: ["--grammar-backend llguidance --tool-call-parser pythonic"],
};

describe.each(Object.keys(MENDED).filter(isEngineWanted))("%s with the named setting", (engine) => {
  const entryFor = engineWith(engine, ...MENDED[engine]);

  test("serves every grammar, and leaks no schema", async (context) => {
    const gateway = await gatewayForTest({ models: { m: await entryFor(context) } });
    await expect.poll(() => outcomesOn(gateway)).toEqual(SERVED);
    expect((await quickAudit(gateway.url, IN_A_SCHEMA)).verdict).not.toBe("leak");
  });
});

test("llama-server keeps no grammar, and serves them all", async (context) => {
  const { url } = await startLlamaServer(context);
  const m = { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY };
  const gateway = await gatewayForTest({ models: { m } });
  await expect.poll(() => outcomesOn(gateway)).toEqual(SERVED);
});

test("llama-server's slots, which take turns, do not hide that a decoder's inputs are reused", async (context) => {
  const flags = "--embeddings --pooling last --parallel 4 --slot-prompt-similarity 0";
  const { url } = await startLlamaServer(context, { onlyFlags: flags.split(" ") });
  const m = { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY };
  const gateway = await gatewayForTest({
    models: { m: { ...m, task: "embeddings", cache: "none" } },
  });
  const reply = await gateway.post("alice", { input: "A secret." }, { path: "/v1/embeddings" });
  expect((await reply.json()).error.code).toMatch(/^isolation_(failed|unproven)$/);
});
