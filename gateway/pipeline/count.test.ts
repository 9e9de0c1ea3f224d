import { expect, test } from "vitest";
import { anthropicClient } from "../../testing/clients/anthropic.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";

const path = "/v1/messages/count_tokens";

test("a count is the prompt's length on both APIs, and neither warms nor reads a cache", async () => {
  const gateway = await gatewayForTest();
  const messages = say(freshText(200));
  const anthropic = anthropicClient({ url: gateway.url, apiKey: keyOf("alice") });
  const counts = async () => [
    (await anthropic.messages.countTokens({ model: "m", messages })).input_tokens,
    (await gateway.client("alice").responses.inputTokens.count({ model: "m", input: messages }))
      .input_tokens,
  ];
  const before = await counts();
  const { prompt, cached } = await gateway.chat("alice", messages);
  expect([before, cached, await counts()]).toEqual([[prompt, prompt], 0, [prompt, prompt]]);
  expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(190);
});

test("a count needs a key, keeps to rates and models, and checks labels", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    policies: { slow: { rate: { requestsPerMinute: 1 } }, none: { models: [] } },
    keys: [user("alice"), user("slow", { policy: "slow" }), user("none", { policy: "none" })],
  });
  const codeOf = async (name, fields) =>
    (await (await gateway.post(name, { messages: say("hi"), ...fields }, { path })).json()).error
      ?.code;
  const kvfence = { labels: [{ sources: [], readers: ["elsewhere"] }] };
  expect([
    await codeOf("stranger"),
    await codeOf("none"),
    await codeOf("slow"),
    await codeOf("slow"),
    await codeOf("alice", { kvfence }),
  ]).toEqual(["invalid_api_key", "model_not_allowed", undefined, "rate_limited", "flow_refused"]);
});

test("an image never reaches the engine to be counted, and the count says that it is an estimate", async () => {
  const seen = [];
  const engine = await startFakeEngine({ intercept: ({ body }) => void seen.push(body) });
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  const source = { type: "base64", media_type: "image/png", data: "PRIVATEPIXELS" };
  const response = await gateway.post(
    "alice",
    { messages: say([{ type: "image", source }]) },
    { path },
  );
  expect(response.headers.get("kvfence-count")).toBe("estimate");
  expect((await response.json()).input_tokens).toBeGreaterThan(1600);
  expect(JSON.stringify(seen)).not.toContain("PRIVATEPIXELS");
});
