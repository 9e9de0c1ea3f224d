// The engine is a double, whose counts of characters make every total exact.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest, say } from "../../testing/gateway.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { startValkey } from "../../testing/valkey.ts";
import { Rates } from "../limits/rates.ts";
import { ValkeyStore } from "../state/valkey-store.ts";
import { withRateHeaders } from "./rate-headers.ts";

const ORIGIN = "https://app.example.com";

async function setUp(limits) {
  const engine = await startFakeEngine();
  const models = modelsAt("vllm", [engine.url], UNPROBED);
  const gateway = await gatewayForTest({ models, limits, cors: { origins: [ORIGIN] } });
  return async (name, fields = {}, path = undefined) => {
    const body = { messages: say("hi"), max_tokens: 1, ...fields };
    const response = await gateway.post(name, body, { path, headers: { origin: ORIGIN } });
    await response.text();
    expect(response.headers.get("access-control-expose-headers")).toBe("*");
    const own = [...response.headers].filter(([header]) => /ratelimit|retry-after-ms/.test(header));
    return { status: response.status, ...Object.fromEntries(own) };
  };
}

test("replies and 429s give the tightest rate, in the words of their API", async () => {
  const send = await setUp({
    keyRate: { requestsPerMinute: 2 },
    tenantRate: { requestsPerMinute: 100, tokensPerMinute: 600 },
  });
  const first = await send("zoe", { stream: true, max_tokens: 100 });
  expect(first).toEqual({
    status: 200,
    "x-ratelimit-limit-requests": "2",
    "x-ratelimit-remaining-requests": "1",
    "x-ratelimit-reset-requests": "30s",
    "x-ratelimit-limit-tokens": "600",
    "x-ratelimit-remaining-tokens": expect.stringMatching(/^4[78]\d$/),
    "x-ratelimit-reset-tokens": expect.stringMatching(/^1[123]s$/),
  });
  const second = await send("zoe", {}, "/v1/messages");
  expect(second).toMatchObject({
    status: 200,
    "anthropic-ratelimit-requests-limit": "2",
    "anthropic-ratelimit-tokens-limit": "600",
    "anthropic-ratelimit-tokens-reset": expect.stringMatching(/^\d{4}-\d\d-\d\dT[\d:]{8}Z$/),
  });
  let last = second;
  while (last.status === 200) last = await send("zoe");
  expect(last).toMatchObject({ status: 429, "x-ratelimit-remaining-requests": "0" });
});

test("a caller with no rate gets none of them", async () => {
  const send = await setUp({ tenantRates: { globex: { requestsPerMinute: 5 } } });
  expect(await send("alice")).toEqual({ status: 200 });
  expect(Object.keys(await send("zoe")).join()).not.toContain("tokens");
});

test("a token rate that others draw on does not give away the length of their prompts", async () => {
  const send = await setUp({ tenantRate: { tokensPerMinute: 1, burstSeconds: 60_000 } });
  const onlyTheLimit = { status: 200, "x-ratelimit-limit-tokens": "1" };
  expect(await send("bob")).toEqual(onlyTheLimit);
  await send("alice", { messages: say("x".repeat(500)) });
  expect(await send("bob")).toEqual(onlyTheLimit);
  const refused = await send("bob", { max_tokens: 900 });
  expect(refused).toMatchObject({ status: 429, "x-ratelimit-remaining-tokens": "0" });
  expect(refused["retry-after-ms"]).toMatch(/^\d+000$/);

  expect(await send("zoe")).toHaveProperty("x-ratelimit-remaining-tokens");
  for (const n of [1, 2])
    expect(await send("zoe", { user: "one of many", n })).toEqual(onlyTheLimit);
});

test("a reset is written as Go writes a duration", () => {
  const resetOf = (resetMs) => {
    const levels = new Map([["tokens", { perMinute: 1, left: { amount: 0, resetMs } }]]);
    return withRateHeaders({}, levels, "/v1/responses")["x-ratelimit-reset-tokens"];
  };
  expect([0, 19.2, 1001, 360_000].map(resetOf)).toEqual(["0ms", "20ms", "2s", "6m0s"]);
});

test("Valkey says what is left of a rate that gateways share", OUTSIDE, async (context) => {
  const store = await ValkeyStore.open((await startValkey(context)).url, console);
  context.onTestFinished(() => store.close());
  // On a clock that stands still, no draw misses its deadline.
  const clock = { nowMs: () => 0, after: () => () => {} };
  const quota = { rule: "key_tokens", bucket: "b", perMinute: 100, capacity: 100 };
  const left = [];
  const take = (amount) =>
    new Rates({ tenantRates: {} }, store.draw, clock).take([quota], amount, (level) =>
      left.push(level.left.amount),
    );
  await take(90);
  await expect(take(100)).rejects.toMatchObject({ code: "rate_limited" });
  expect(left[0]).toBe(10);
  expect(left[1]).toBeGreaterThanOrEqual(10);
  expect(left[1]).toBeLessThan(100);
});
