// @module-tag slow
import { expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { gatewayForTest, user } from "../../testing/gateway.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";

test.each([
  ["pooled", "leak"],
  ["fenced", "bounded"],
])("with %s eviction, a flood's removal of the victim's entry is %s", async (eviction, verdict) => {
  const gateway = await gatewayForTest({
    models: await tinyModels({ eviction, cacheTokens: 512 }),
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
