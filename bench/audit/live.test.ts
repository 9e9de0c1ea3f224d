// @module-tag slow
import { createHash } from "node:crypto";
import { json } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { freshText } from "../../proto/support/filler-text.ts";
import { auditOfLoneGuess, leaksIn, quickAudit } from "../../testing/audit.ts";
import { delta, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ENGINE_KEY, startLlamaServer } from "../../testing/engines/llama-server.ts";
import { gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";

const CACHED = "reply.usage.prompt_tokens_details.cached_tokens";
const publicPrompt = freshText(60);
const publicPrompts = { p: { text: publicPrompt } };

test("bare llama-server is a leak, and through kvfence it is bounded", OUTSIDE, async (context) => {
  const { url } = await startLlamaServer(context);
  // A leak stands without the control, which is shorter when waived.
  const bare = await auditOfLoneGuess(url, {
    victimKey: ENGINE_KEY,
    probeKey: [ENGINE_KEY],
    samples: 15,
    promptTokens: 150,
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
  const gateway = await gatewayForTest({ models: await tinyModels({ cacheTokens: 0 }) });
  const flags = { promptTokens: 100 };
  expect(await quickAudit(gateway.url, flags)).toMatchObject({
    verdict: "inconclusive",
    control: { status: "failed" },
  });
  expect(await auditOfLoneGuess(gateway.url, flags)).toMatchObject({
    verdict: "bounded",
    control: { status: "waived" },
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
