// @module-tag slow
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, describe, expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ENGINE_KEY } from "../../testing/engines/llama-server.ts";
import { isEngineWanted, sharedEngine } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";

const outcomesOf = ({ experiments }) =>
  experiments.map(({ verdict, control }) => `${verdict}, control ${control.status}`);

test("on the worker, another tenant's stream feels what the victim sends", async () => {
  // In a process of its own, since the auditor would also feel a worker on its event loop.
  const models = { m: { engine: "embedded", source: "tiny", threads: 1 } };
  const gateway = await gatewayForTest({ models });
  const result = await quickAudit(gateway.url, {
    probeKey: [keyOf("zoe")],
    experiment: ["bystander"],
    samples: 2,
    experimentSamples: 200,
    // On a busy machine, a short stream overlaps too little of the prefill to feel it.
    promptTokens: 3500,
    streamTokens: 160,
    extraBody: '{"ignore_eos":true}',
  });
  expect(result.experiments.map(({ question, verdict }) => [question, verdict])).toEqual([
    ["activity", "leak"],
    ["length", "leak"],
    ["hit", "leak"],
  ]);
  expect(result.experiments[0].control.status).toBe("passed");
  expect(result.isFullPass).toBe(false);
});

test("contention bounds nothing when its stream ends before the guess", async () => {
  const gateway = await gatewayForTest();
  const flags = { experiment: ["contention"], samples: 2, experimentSamples: 5, streamTokens: 1 };
  const [{ verdict, reasons }] = (await quickAudit(gateway.url, flags)).experiments;
  expect(verdict).toBe("inconclusive");
  expect(reasons.join()).toContain("In 10 of 10 trials the stream had ended");
});

// The engine is a double: `tiny` has no tokens of different lengths.
test.each(["chat", "responses", "messages"])(
  "on %s, frame sizes follow token lengths only once obfuscation is turned off",
  async (api) => {
    const engine = await startFakeEngine();
    engine.intercept = ({ body }, response) => {
      if (!body?.stream) return false;
      const words = "Once upon a time an extraordinarily small owl woke".split(/(?= )/);
      const events = [...words.map((content) => delta({ content })), delta({}, "stop")];
      return response
        .writeHead(200, { "content-type": "text/event-stream" })
        .end(events.map(sse).join(""));
    };
    const outcomesWith = async (extraBody) => {
      const models = modelsAt("vllm", [engine.url], { verify: false });
      const gateway = await gatewayForTest({ models });
      return outcomesOf(
        await quickAudit(gateway.url, { api, experiment: ["frames"], samples: 2, extraBody }),
      );
    };
    expect(await outcomesWith("{}")).toEqual(["bounded, control passed"]);
    const off = '{"stream_options":{"include_obfuscation":false}}';
    expect(await outcomesWith(off)).toEqual(["leak, control passed"]);
  },
);

describe("the order of queued guesses", () => {
  const FLAGS = { experiment: ["order"], promptTokens: 100, outputTokens: 1, queueDepth: 5 };

  /** A double, since SGLang is too large for every test machine. It serves cached prompts first. */
  function schedulingServer(isPartitioned) {
    const cache = new Set();
    const queue = [];
    async function work() {
      while (queue.length > 0) {
        await sleep(8);
        const index = queue.findIndex(({ entry }) => cache.has(entry));
        const [{ entry, response }] = queue.splice(Math.max(0, index), 1);
        const usage = { prompt_tokens_details: { cached_tokens: cache.has(entry) ? 99 : 0 } };
        cache.add(entry);
        response.end(sse({ ...delta({ content: "a" }, "stop"), usage }));
      }
    }
    return serveHttp(async (request, response) => {
      const prefix = (await json(request)).messages[0].content.slice(0, 200);
      const entry = prefix + (isPartitioned ? request.headers.authorization : "");
      if (queue.push({ entry, response }) === 1) void work();
    });
  }

  test.each([
    [false, "leak, control passed"],
    [true, "bounded, control passed"],
  ])("with a cache that is partitioned: %s, is %s", async (isPartitioned, outcome) => {
    const { url } = await schedulingServer(isPartitioned);
    expect(outcomesOf(await quickAudit(url, FLAGS))).toEqual([outcome]);
  });

  const sglang = sharedEngine("sglang", ["--schedule-policy=lpm", "--max-running-requests=1"]);
  afterAll(() => sglang.stop());

  test.runIf(isEngineWanted("sglang"))(
    "shows a right guess on bare SGLang with longest-prefix scheduling, and not through kvfence",
    OUTSIDE,
    async (context) => {
      const entry = await sglang.entry(context);
      const keys = { victimKey: ENGINE_KEY, probeKey: [ENGINE_KEY] };
      const bare = await quickAudit(entry.urls[0], { ...FLAGS, ...keys, samples: 2 });
      const gateway = await gatewayForTest({ models: { m: entry } });
      const fenced = await quickAudit(gateway.url, FLAGS);
      const figures = [bare, fenced].map(({ experiments: [one] }) => one.observables[0]);
      await context.annotate(JSON.stringify(figures));
      expect([bare, fenced].flatMap(outcomesOf)).toEqual([
        "leak, control passed",
        "bounded, control passed",
      ]);
    },
  );
});
