import { createHash } from "node:crypto";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { freshText } from "../../proto/support/filler-text.ts";
import { leaksIn, quickAudit } from "../../testing/audit.ts";
import { delta, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ENGINE_KEY, startLlamaServer } from "../../testing/engines/llama-server.ts";
import { gatewayForTest, keyOf, user } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";

const CACHED = "reply.usage.prompt_tokens_details.cached_tokens";
const publicPrompt = freshText(60);
const publicPrompts = { p: { text: publicPrompt } };
const tiny = (settings) => ({ m: { engine: "embedded", source: "tiny", threads: 1, ...settings } });

test("bare llama-server is a leak, and through kvfence it is bounded", {
  timeout: 300_000,
  ...OUTSIDE,
}, async (context) => {
  const { url } = await startLlamaServer(context);
  const bare = await quickAudit(url, {
    victimKey: ENGINE_KEY,
    probeKey: [ENGINE_KEY],
    samples: 15,
    promptTokens: 150,
    // A leak stands without the control, which is shorter when waived.
    expectPadded: true,
  });
  expect(leaksIn(bare)).toEqual(expect.arrayContaining([CACHED, "reply.timings.cache_n"]));

  const models = { m: { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY } };
  const gateway = await gatewayForTest({ models, publicPrompts });
  const fenced = await quickAudit(gateway.url, { promptTokens: 150 }, { publicPrompt });
  expect([fenced.verdict, fenced.control.status]).toEqual(["bounded", "passed"]);
});

test("each probe key gets its own verdict, and the worst is repeated at the top", async () => {
  const gateway = await gatewayForTest({
    publicPrompts,
    policies: { default: { scope: "tenant" } },
  });
  const flags = {
    probeKey: [keyOf("zoe"), keyOf("bob")],
    probeName: ["other tenant", "colleague"],
  };
  const result = await quickAudit(gateway.url, flags, { publicPrompt });
  expect(result.boundaries.map(({ name, verdict }) => [name, verdict])).toEqual([
    ["other tenant", "bounded"],
    ["colleague", "leak"],
  ]);
  expect([result.verdict, result.observables]).toEqual(["leak", result.boundaries[1].observables]);
});

test("with no cache the control fails, unless it is waived", async () => {
  const gateway = await gatewayForTest({ models: tiny({ cacheTokens: 0 }) });
  const flags = { promptTokens: 100 };
  expect(await quickAudit(gateway.url, flags)).toMatchObject({
    verdict: "inconclusive",
    control: { status: "failed" },
  });
  expect(await quickAudit(gateway.url, { ...flags, expectPadded: true })).toMatchObject({
    verdict: "bounded",
    control: { status: "waived" },
  });
});

test.each([true, false])(
  "scope shared with padding is bounded while it really hits, streamed: %s",
  async (stream) => {
    const policies = {
      default: { scope: "shared", padding: { ttftMs: 100, tokenIntervalMs: 10 } },
    };
    const gateway = await gatewayForTest({ policies });
    const result = await quickAudit(gateway.url, {
      stream,
      promptTokens: 200,
      expectPadded: true,
    });
    expect(result.verdict).toBe("bounded");
    expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(30 * 180);
  },
);

test.each([
  ["pooled", "leak"],
  ["fenced", "bounded"],
])("with %s eviction, a flood's removal of the victim's entry is %s", async (eviction, verdict) => {
  const gateway = await gatewayForTest({
    models: tiny({ eviction, cacheTokens: 512 }),
    keys: [user("alice"), user("bob")],
  });
  const flags = {
    experiment: ["eviction"],
    samples: 2,
    // The counter gives a leak away in few trials.
    experimentSamples: verdict === "leak" ? 20 : 30,
    promptTokens: 100,
    floodTokens: 600,
    outputTokens: 1,
  };
  const { experiments } = await quickAudit(gateway.url, flags);
  expect(experiments).toMatchObject([
    { experiment: "eviction-remove", verdict },
    { experiment: "eviction-reveal", verdict },
  ]);
});

test("the shortest detectable prefix on the worker is one that fills a block", async () => {
  const gateway = await gatewayForTest({ policies: { default: { scope: "shared" } } });
  const result = await quickAudit(gateway.url, {
    experiment: ["prefix", "contention"],
    samples: 15,
    experimentSamples: 15,
    promptTokens: 200,
  });
  expect(result.verdict).toBe("leak");
  expect(result.shortestDetectablePrefix).toEqual([{ boundary: "probe 1", tokens: 32 }]);
  expect(result.experiments[0].observables.map(({ name }) => name)).toContain(
    "bystander_longest_token_gap",
  );
});

// Padding is broken here in a server of the test's own, since the gateway has no switch for it.
describe("broken padding is caught", () => {
  async function paddedServer(flaw) {
    const seen = new Set();
    return serveHttp(async (request, response) => {
      const prefix = (await json(request)).messages[0].content.slice(0, 200);
      const isHit = seen.has(prefix);
      seen.add(prefix);
      const deadline = sleep(40);
      await sleep(isHit ? 2 : 25);
      const engineDone = sleep(35);
      if (flaw === "headers sent early") response.flushHeaders();
      await deadline;
      response.write(sse(delta({ content: "a" })));
      await (flaw === "only the first token held" ? engineDone : sleep(5));
      const usage =
        flaw === "counters left in"
          ? { prompt_tokens_details: { cached_tokens: isHit ? 99 : 0 } }
          : null;
      response.end(sse({ ...delta({ content: "b" }, "stop"), usage }));
    });
  }

  test.each([
    ["headers sent early", "time_to_headers"],
    ["only the first token held", "time_to_last_byte"],
    ["counters left in", CACHED],
  ])("%s", async (flaw, observable) => {
    const result = await quickAudit((await paddedServer(flaw)).url, {
      expectPadded: true,
    });
    expect(result.verdict).toBe("leak");
    expect(leaksIn(result)).toContain(observable);
  });
});

// The replicas are doubles: eight real ones would not fit a test machine.
describe("eight replicas behind a sticky balancer", () => {
  const STICKY = {
    "first user message": (_, body) => body.messages.find(({ role }) => role === "user").content,
    connection: (request) => request.socket.remotePort,
    key: (request) => request.headers.authorization,
  };

  async function balancer(stickiness, leaks) {
    const caches = Array.from({ length: 8 }, () => new Set());
    return serveHttp(async (request, response) => {
      const body = await json(request);
      const cache =
        caches[
          createHash("sha256")
            .update(String(STICKY[stickiness](request, body)))
            .digest()[0] % 8
        ];
      const entry =
        (leaks ? "" : request.headers.authorization) + body.messages[0].content.slice(0, 200);
      const usage = { prompt_tokens_details: { cached_tokens: cache.has(entry) ? 99 : 0 } };
      cache.add(entry);
      response.end(sse({ ...delta({ content: "a" }, "stop"), usage }));
    });
  }

  test.each([
    ["first user message", true, "leak"],
    ["connection", true, "leak"],
    ["key", true, "inconclusive"],
    ["first user message", false, "bounded"],
  ])("sticky by %s, leaking: %s, is %s", async (stickiness, leaks, verdict) => {
    const { url } = await balancer(stickiness, leaks);
    const result = await quickAudit(url, { replicas: 8 });
    expect(result).toMatchObject({ verdict, replicasAssumed: 8 });
  });
});

test("a 429 is waited out for as long as it asks, and other failures are counted", async () => {
  const engine = await startFakeEngine();
  const times = [];
  engine.intercept = (_, response) => {
    const count = times.push(performance.now());
    if (count === 10) return response.writeHead(429, { "retry-after": "1" }).end();
    return count === 20 && response.writeHead(500).end();
  };
  const result = await quickAudit(engine.url, { samples: 15 });
  expect(times[10] - times[9]).toBeGreaterThan(990);
  expect(result).toMatchObject({
    throttledRequests: 1,
    failures: [{ reason: expect.stringContaining("500"), trials: 1 }],
  });
});
