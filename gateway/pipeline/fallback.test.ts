import { expect, test } from "vitest";
import { startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say, under, user } from "../../testing/gateway.ts";

const CUE = "the-cue";
const entryFor = ({ url }, fields) => ({ engine: "vllm", urls: [url], ...fields });

/** The model `m` answers the cue with `status`, and falls back to `barred` and then `small`. */
async function withFailingModel(status, ownFields = () => ({})) {
  const [large, barred, small] = await Promise.all([
    startFakeEngine(),
    startFakeEngine(),
    startFakeEngine(),
  ]);
  large.script(CUE, (response) => response.writeHead(status).end("{}"));
  const gateway = await gatewayForTest({
    models: {
      m: entryFor(large, { fallback: ["barred", "small"], ...ownFields(large) }),
      barred: entryFor(barred),
      small: entryFor(small),
    },
    policies: { default: { models: ["m", "small"] } },
  });
  const ask = (fields) => gateway.post("alice", { messages: say(CUE), ...fields });
  const reached = () => [barred, small].map((engine) => engine.requestsWith(CUE).length);
  return { gateway, ask, reached };
}

test.each([false, true])(
  "a failed model's request goes to the first allowed fallback (stream: %s)",
  async (stream) => {
    const { gateway, ask, reached } = await withFailingModel(500);
    const response = await ask({ stream });
    expect([response.status, response.headers.get("kvfence-fallback")]).toEqual([200, "small"]);
    expect(await response.text()).toContain('"ok"');
    expect(reached()).toEqual([0, 1]);
    expect(await gateway.usage("by=model")).toMatchObject([
      { model: "small", requests: 1, estimatedRequests: 0 },
    ]);
    expect(await gateway.metric("fallbacks_total", 'fallback="small"')).toBe(1);

    const { headers } = await gateway.chat("alice", say("Hello"));
    expect(headers.has("kvfence-fallback")).toBe(false);
  },
);

test("a fallback gets a labelled prompt only if it is among the readers", async () => {
  const { ask, reached } = await withFailingModel(500);
  const labelled = (readers) =>
    ask({ kvfence: { labels: [{ sources: [{ id: "mail" }], readers }] } });
  const refused = await labelled(["m"]);
  expect([refused.status, refused.headers.has("kvfence-fallback")]).toEqual([502, false]);
  expect(reached()).toEqual([0, 0]);
  expect((await labelled(["m", "small"])).status).toBe(200);
});

test.each([
  ["a request that the engine refuses", 400, undefined, 400],
  [
    "a tenant that would lose its own replicas",
    500,
    ({ url }) => ({ urls: [{ url, pool: "acme" }] }),
    502,
  ],
])("there is no fallback for %s", async (_, engineStatus, ownFields, status) => {
  const { ask, reached } = await withFailingModel(engineStatus, ownFields);
  expect((await ask()).status).toBe(status);
  expect(reached()).toEqual([0, 0]);
});

test("a prompt that is too long goes to the first fallback known to be larger", async () => {
  const sizes = { m: 4096, equal: 4096, unknown: undefined, large: 8192 };
  const engines = await Promise.all(
    Object.values(sizes).map((contextTokens) => startFakeEngine({ contextTokens })),
  );
  const refuse = (response) => response.writeHead(400).end("It exceeds the maximum context length");
  engines[0].script(CUE, refuse);
  const [_first, ...fallback] = Object.keys(sizes);
  const entries = Object.keys(sizes).map((name, index) => [
    name,
    entryFor(engines[index], { upstreamModel: "m", fallback: name === "m" ? fallback : [] }),
  ]);
  const gateway = await gatewayForTest({ models: Object.fromEntries(entries) });
  const { headers } = await gateway.chat("alice", say(CUE));
  expect(headers.get("kvfence-fallback")).toBe("large");
  expect(engines.slice(1).map((engine) => engine.requestsWith(CUE).length)).toEqual([0, 0, 1]);

  engines[3].script(CUE, refuse);
  await expect(gateway.chat("alice", say(CUE))).rejects.toThrow(/400 .*context_length_exceeded/);
});

test("an adapter runs on its base's replicas under a private salt, with no probe of its own", async () => {
  const engine = await startFakeEngine();
  const text = freshText(200);
  const gateway = await gatewayForTest({
    models: { m: entryFor(engine), sql: { engine: "lora", base: "m", upstreamModel: "sql-lora" } },
    publicPrompts: { p: { text } },
    keys: [user("alice"), user("zoe", { tenant: "globex" })],
  });
  const ask = (name) => gateway.chat(name, under(text, CUE), { model: "sql" });
  expect((await ask("alice")).cached).toBe(0);
  expect((await ask("alice")).cached).toBeGreaterThan(200);
  expect((await ask("zoe")).cached).toBe(0);
  expect(engine.requests.filter(({ body }) => body.model === "sql-lora")).toHaveLength(3);
  expect((await gateway.client("alice").models.list()).data.map(({ id }) => id)).toEqual([
    "m",
    "sql",
  ]);
});

test.each(["sql-lora", "m:sql-lora"])(
  "SGLang is sent the adapter %s in its own field",
  async (upstreamModel) => {
    const engine = await startFakeEngine();
    const gateway = await gatewayForTest({
      models: {
        m: entryFor(engine, { engine: "sglang" }),
        sql: { engine: "lora", base: "m", upstreamModel },
      },
    });
    await gateway.chat("alice", say(CUE), { model: "sql" });
    expect(engine.requestsWith(CUE)).toMatchObject([
      { body: { model: "m", lora_path: "sql-lora" } },
    ]);
  },
);

const VLLM = { engine: "vllm", urls: ["http://127.0.0.1:1"] };

test.each([
  [{ m: { ...VLLM, fallback: ["m"] } }, "another model"],
  [{ m: { ...VLLM, fallback: ["n"] }, n: { ...VLLM, verify: false } }, "verify: false"],
  [
    { m: { ...VLLM, task: "embeddings", fallback: ["n"] }, n: { ...VLLM, task: "embeddings" } },
    "its vectors",
  ],
  [{ m: { ...VLLM, role: "reader", fallback: ["n"] }, n: VLLM }, "the same role"],
  [{ m: { ...VLLM, fallback: ["n"] }, n: { ...VLLM, task: "rerank" } }, "the same task"],
  [
    { m: { engine: "embedded", source: "tiny" }, n: { engine: "lora", base: "m" } },
    "on vllm or sglang",
  ],
])("the models %j are a mistake", (models, message) => {
  expect(() => configOf({ models })).toThrow(message);
});
