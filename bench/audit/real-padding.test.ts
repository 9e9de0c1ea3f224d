// @module-tag heavy
import { expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { ENGINE_KEY, startLlamaServer } from "../../testing/engines/llama-server.ts";
import { gatewayForTest } from "../../testing/gateway.ts";

const paddedIn = (scope) => ({ default: { scope, padding: { auto: true } } });

test("padding on the worker passes the whole audit, while guesses really hit", async () => {
  const gateway = await gatewayForTest({ policies: paddedIn("shared") });
  const result = await quickAudit(gateway.url, { expectPadded: true, outputTokens: 1 });
  expect(result.experiments).toMatchObject([
    { experiment: "loaded", verdict: "bounded", narrowedTrials: 0 },
    { experiment: "content", verdict: "bounded", narrowedTrials: 0 },
  ]);
  expect(result.verdict).toBe("bounded");
  expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(3 * 30 * 380);
});

test("replies give a right guess away on bare llama.cpp, and not under padding", async (context) => {
  const { url } = await startLlamaServer(context);
  const only = { onlyExperiments: true, experiment: ["content"] };
  const flags = { ...only, expectPadded: true, promptTokens: 150 };
  const bare = await quickAudit(url, { ...flags, victimKey: ENGINE_KEY, probeKey: [ENGINE_KEY] });
  expect(bare.experiments).toMatchObject([{ verdict: "leak", signal: "logprobs" }]);

  const models = { m: { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY } };
  const gateway = await gatewayForTest({ models, policies: paddedIn("tenant") });
  const padded = await quickAudit(gateway.url, flags);
  expect(padded.experiments).toMatchObject([{ verdict: "bounded", signal: "logprobs" }]);
});
