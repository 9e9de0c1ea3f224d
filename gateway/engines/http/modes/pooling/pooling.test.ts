// The engine is a double here, so that it can leak. real-engine.test.ts uses vLLM.
import { expect, test } from "vitest";
import { runCli } from "../../../../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say, user } from "../../../../../testing/gateway.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";
import { writeConfig } from "../../../../../testing/served-gateway.ts";
import { assessDeployment } from "../../../../commands/doctor/doctor.ts";

/** It caches whole texts. `saltsAt` says which of a request's texts get its salt. */
async function poolingEngine(saltsAt = () => true) {
  const engine = await startFakeEngine();
  const cache = new Set();
  engine.hits = [];
  engine.intercept = ({ route, body }, response) => {
    if (route !== "/embeddings" && route !== "/rerank") return false;
    const texts = body.input ?? [body.query, ...body.documents];
    let cached = 0;
    for (const [index, text] of texts.entries()) {
      const key = `${saltsAt(index, texts.length) && body.cache_salt} ${text}`;
      if (cache.has(key)) cached += text.length;
      cache.add(key);
    }
    engine.hits.push(cached);
    engine.lastBody = body;
    const usage = {
      prompt_tokens: texts.join("").length,
      prompt_tokens_details: { cached_tokens: cached },
    };
    const data = body.input?.map((text, index) => ({ index, embedding: [text.length], secret: 1 }));
    const results = body.documents?.map((text, index) => ({ index, relevance_score: text.length }));
    response.end(JSON.stringify({ data, results, usage, id: "the engine's" }));
    return true;
  };
  return engine;
}

async function gatewayFor(task, engine, changes) {
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { task }),
    ...changes,
  });
  const send = async (name, body) => {
    const response = await gateway.post(name, body, { path: `/v1/${task}` });
    return { status: response.status, headers: response.headers, body: await response.json() };
  };
  return { ...gateway, send };
}

test("embeddings are salted for each domain, rebuilt from an allowlist, and counted", async () => {
  const engine = await poolingEngine();
  const gateway = await gatewayFor("embeddings", engine);
  const input = [freshText(50), [1, 2, 3]];
  for (const name of ["alice", "alice"]) await gateway.send(name, { input });
  const { body, headers } = await gateway.send("zoe", { input, priority: 1 });

  expect(engine.hits.slice(-3)).toEqual([0, 53, 0]);
  expect(engine.lastBody).not.toHaveProperty("priority");
  expect(headers.get("kvfence-ignored-fields")).toBe("priority");
  expect(body).toEqual({
    object: "list",
    model: "m",
    data: [50, 3].map((length, index) => ({ object: "embedding", index, embedding: [length] })),
    usage: { prompt_tokens: 55, total_tokens: 55 },
  });
  expect(await gateway.usage()).toMatchObject([
    { requests: 2, promptTokens: 110, outputTokens: 0 },
    { requests: 1 },
  ]);
});

test("a rerank gives the best documents first, and obeys labels", async () => {
  const gateway = await gatewayFor("rerank", await poolingEngine());
  const request = { query: "q", documents: ["bb", { text: "ccc" }, "a"], top_n: 2 };
  expect((await gateway.send("alice", request)).body.results).toEqual([
    { index: 1, relevance_score: 3, document: { text: "ccc" } },
    { index: 0, relevance_score: 2, document: { text: "bb" } },
  ]);
  const kvfence = { labels: [{ sources: [{ id: "mail" }], readers: ["other"] }] };
  expect((await gateway.send("alice", { ...request, kvfence })).body.error.code).toBe(
    "flow_refused",
  );
});

test.each([
  ["embeddings", "no text", () => false],
  ["embeddings", "only the first text", (index) => index === 0],
  ["embeddings", "only batches", (_, count) => count > 1],
  ["embeddings", "only a text that is alone", (_, count) => count === 1],
  ["rerank", "only the documents", (index) => index > 0],
])(
  "a server for %s that salts %s gets no request, and doctor says so",
  async (task, _, saltsAt) => {
    const engine = await poolingEngine(saltsAt);
    const gateway = await gatewayFor(task, engine);
    const request =
      task === "rerank" ? { query: "secret", documents: ["secret"] } : { input: "secret" };
    const { body } = await gateway.send("alice", request);
    expect(body.error.code).toBe("isolation_failed");

    const config = writeConfig(scratchFolder(), {
      models: modelsAt("vllm", [engine.url], { task }),
    });
    expect(await runCli(["doctor", "--config", config])).toMatchObject({
      status: 1,
      stdout: expect.stringContaining("One domain hit another's input"),
    });
  },
);

/** It answers `route` with `answer`, and is otherwise sound. */
async function poolingEngineWith(route, answer) {
  const engine = await poolingEngine();
  const embed = engine.intercept;
  engine.intercept = (call, response) =>
    call.route === route ? answer(response) : embed(call, response);
  return engine;
}

const sglangWith = (backend) =>
  poolingEngineWith("/server_info", (response) =>
    response.end(JSON.stringify({ tokenizer_backend: backend })),
  );

test.each([
  ["huggingface", 200],
  ["fastokens", 503],
])("SGLang with the tokenizer %s answers an embedding with %i", async (backend, status) => {
  const engine = await sglangWith(backend);
  const models = modelsAt("sglang", [engine.url], { task: "embeddings" });
  const gateway = await gatewayFor("embeddings", engine, { models });
  expect((await gateway.send("alice", { input: "secret" })).status).toBe(status);
  expect(JSON.stringify(engine.lastBody).includes("secret")).toBe(status === 200);
});

test("SGLang with the tokenizer fastokens still serves scope shared, as doctor says", async () => {
  const engine = await sglangWith("fastokens");
  const config = {
    models: modelsAt("sglang", [engine.url], { task: "embeddings" }),
    policies: { open: { scope: "shared" } },
    keys: [user("alice", { policy: "open" })],
  };
  const gateway = await gatewayFor("embeddings", engine, config);
  expect((await gateway.send("alice", { input: "x" })).status).toBe(200);
  const { ok, models } = await assessDeployment(configOf(config));
  expect([ok, models[0].replicas[0].promises.P1.how]).toEqual([
    true,
    expect.stringContaining("serves scope shared only"),
  ]);
});

test.each([
  ["/workers", 503, {}],
  ["/tokenize", 400, { verify: false }],
])(
  "a server that answers %s with %i is not ready, and gets no input",
  async (route, status, settings) => {
    const engine = await poolingEngineWith(route, (response) => response.writeHead(status).end());
    const models = modelsAt("vllm", [engine.url], { task: "embeddings", ...settings });
    const gateway = await gatewayFor("embeddings", engine, { models });
    const { body } = await gateway.send("alice", { input: "secret" });
    expect([body.error?.code, await gateway.statusOf("/readyz")]).toEqual([
      "isolation_unproven",
      503,
    ]);
    expect((await assessDeployment(configOf({ models }))).ok).toBe(false);
  },
);

test("bad input, and a request for another task, get a 400 that names the field", async () => {
  const gateway = await gatewayFor("embeddings", await poolingEngine());
  for (const input of [undefined, "", [], [""], [{}], [[]], Array(2049).fill("a")]) {
    const { status, body } = await gateway.send("alice", { input });
    expect([status, body.error.param]).toEqual([400, expect.stringMatching(/^input/)]);
  }
  const { error } = await (await gateway.post("alice", { messages: say("Hello") })).json();
  expect(error).toMatchObject({
    param: "model",
    message: expect.stringContaining("/v1/embeddings"),
  });
});
