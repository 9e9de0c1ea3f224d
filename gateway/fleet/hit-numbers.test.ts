// The engine is a double where a test must choose how it rounds. The worker is real.

import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { expect, test, vi } from "vitest";
import { commonLength } from "../../kvcache/prefix-cache.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest, say, user } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { ownerAndGuessHits, paddedPolicies } from "../../testing/padded-guesses.ts";
import { SLOW } from "../../testing/slow.ts";

const SHARING = paddedPolicies("tenant");
const DRIFT = 2 ** -20;
const WAIT = { timeout: 90_000, interval: 100 };
const driftsOnHits = (cached) => cached * DRIFT;

const scopeOf = async (gateway, name = "alice", text = "hello") =>
  (await gateway.chat(name, say(text))).headers.get("kvfence-scope");
const comparisonsOn = (engine) => engine.requests.filter(({ body }) => body.logprobs).length;

async function setUp(behaviour, config, kind = "vllm", settings = {}) {
  const engine = await startFakeEngine(behaviour);
  const models = modelsAt(kind, [engine.url], settings);
  return { engine, gateway: await gatewayForTest({ models, policies: SHARING, ...config }) };
}

test.for([
  ["equal numbers", {}, true],
  ["other numbers on a hit", { driftOf: driftsOnHits }, false],
  ["no log probabilities", { hasLogprobs: false }, false],
])("on an engine with %s, a padded guess hits only if that is safe", async ([, engine, guess]) => {
  const { gateway } = await setUp(engine);
  expect(await ownerAndGuessHits(gateway)).toEqual({ owner: true, guess });
  expect(await scopeOf(gateway)).toBe(guess ? "tenant" : "user");
});

test(
  "the worker's hits have every bit of a miss, and no caller gets that digest",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ policies: SHARING });
    expect(await gateway.metric("worker_blocks", "idle")).toBe(0);
    expect(await ownerAndGuessHits(gateway)).toEqual({ owner: true, guess: true });
    const { body } = await gateway.chat("alice", say("hi"), { logprobs: true, top_logprobs: 5 });
    expect(JSON.stringify(body)).not.toMatch(/digest/i);
  },
);

test(
  "a replica that cannot isolate serves padded scope shared only while its numbers agree",
  SLOW,
  async () => {
    const config = { policies: paddedPolicies("shared") };
    expect(await scopeOf((await setUp({ honoursSalt: false }, config)).gateway)).toBe("shared");
    const { gateway } = await setUp({ honoursSalt: false, driftOf: driftsOnHits }, config);
    await expect(scopeOf(gateway)).rejects.toThrow(/isolation_failed/);
  },
);

test("nothing is compared for keys that are unpadded, or that share with nobody", async () => {
  const keys = [user("alice"), user("bob", { policy: "open" })];
  const config = { keys, policies: { ...paddedPolicies("user"), open: { scope: "tenant" } } };
  const { engine, gateway } = await setUp({ driftOf: driftsOnHits }, config);
  expect([await scopeOf(gateway, "bob"), comparisonsOn(engine)]).toEqual(["tenant", 0]);
});

test(
  "one replica that differs narrows every tenant that can use it, and no other",
  SLOW,
  async () => {
    const engines = await Promise.all(
      [{}, { driftOf: driftsOnHits }, {}].map((each) => startFakeEngine(each)),
    );
    const urls = [engines[0].url, engines[1].url, { url: engines[2].url, pool: "globex" }];
    const gateway = await gatewayForTest({ models: modelsAt("vllm", urls), policies: SHARING });
    expect([await scopeOf(gateway), await scopeOf(gateway, "zoe")]).toEqual(["user", "tenant"]);
  },
);

test("a difference outlasts an outage, and each restart is compared afresh", SLOW, async () => {
  const { engine, gateway } = await setUp({ driftOf: driftsOnHits });
  const readyCount = () => gateway.metric("replicas", '"ready"');
  async function interrupt(changes) {
    engine.intercept = (_call, response) => response.writeHead(503).end();
    await vi.waitFor(async () => expect(await readyCount()).toBe(0), WAIT);
    Object.assign(engine, changes, { intercept: () => false });
    await vi.waitFor(async () => expect(await readyCount()).toBe(1), WAIT);
  }
  const announcements = () => gateway.logs.filter(({ outcome }) => outcome === "differs").length;

  await interrupt({ driftOf: () => 0 });
  await vi.waitFor(() => expect(announcements()).toBe(2), WAIT);
  expect(await scopeOf(gateway)).toBe("user");

  await interrupt({ startedAt: randomUUID() });
  await vi.waitFor(async () => expect(await scopeOf(gateway)).toBe("tenant"), WAIT);

  await interrupt({ startedAt: randomUUID(), driftOf: driftsOnHits });
  expect(await scopeOf(gateway)).toBe("user");
});

test.for([
  [0, "tenant"],
  [DRIFT, "user"],
])("vectors that a hit moves by %d give scope %s", async ([drift, scope]) => {
  const seen = [];
  const { url } = await serveHttp(async (request, response) => {
    if (request.method !== "POST") return response.end("{}");
    const { input = [], cache_salt: salt } = await json(request);
    const text = input.join();
    const earlier = seen.filter((each) => each.salt === salt);
    const cached_tokens = Math.max(0, ...earlier.map((each) => commonLength(each.text, text)));
    seen.push({ salt, text });
    const vectorOf = ({ length }) => [length, cached_tokens > 0 ? drift : 0];
    const data = input.map((each, index) => ({ index, embedding: vectorOf(each) }));
    const usage = { prompt_tokens: text.length, prompt_tokens_details: { cached_tokens } };
    response.end(JSON.stringify({ data, usage }));
  });
  const models = modelsAt("vllm", [url], { task: "embeddings" });
  const gateway = await gatewayForTest({ models, policies: SHARING });
  const reply = await gateway.post("alice", { input: "a" }, { path: "/v1/embeddings" });
  expect([reply.status, reply.headers.get("kvfence-scope")]).toEqual([200, scope]);
});
