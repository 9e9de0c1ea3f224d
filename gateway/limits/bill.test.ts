import { expect, test } from "vitest";
import { billOf, hangUpAt, PRICES, wholeAndStopped } from "../../testing/bills.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { answerWith, refuseAsTooLong } from "../../testing/engines/scripts.ts";
import { freshText, gatewayForTest, say } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const CUE = "the-cue";
const messages = say(CUE);
const NOTHING = { promptTokens: 0, outputTokens: 0, cost: 0, estimatedRequests: 0 };

async function setUp(answer, { entry, ...settings } = {}) {
  const engine = await startFakeEngine();
  engine.script(CUE, answer);
  const models = modelsAt("vllm", [engine.url], { prices: PRICES, ...entry });
  return { engine, gateway: await gatewayForTest({ models, ...settings }) };
}

/** A long turn in vLLM's chunks, which never ends. */
function longTurn({ cached, words = 5 }) {
  return (response, { body }) => {
    const countsAt = (completion_tokens, prompt_tokens_details) =>
      body.stream_options.continuous_usage_stats && {
        usage: { prompt_tokens: 100_000, completion_tokens, prompt_tokens_details },
      };
    const details = cached === undefined ? undefined : { cached_tokens: cached };
    const chunks = Array.from({ length: words }, (_, index) => ({
      ...delta({ content: ` extraordinarily${index + 1}` }),
      ...countsAt(index + 1),
    }));
    response.write([{ ...delta({}), ...countsAt(0, details) }, ...chunks].map(sse).join(""));
  };
}

const stopAtFifthWord = (gateway) =>
  billOf(gateway, async () =>
    hangUpAt(await gateway.post("alice", { messages, stream: true }), /ily5/),
  );

test("a 5 MB prompt that the engine refuses is not billed, and leaves the budget open", async () => {
  const budgets = [{ tenant: "acme", monthlyTokens: 1_000_000 }];
  const { gateway } = await setUp(refuseAsTooLong, { usage: { budgets } });
  const refused = await gateway.post("alice", { messages: say(CUE + "a".repeat(5_000_000)) });
  expect((await refused.json()).error.code).toBe("context_length_exceeded");
  expect(await gateway.usage()).toMatchObject([NOTHING]);
  expect((await gateway.chat("alice", say("Hello"))).text).toBe("ok");
});

test("without early counts, a stopped reply is still not billed as a miss", async () => {
  const { gateway } = await setUp(longTurn({ cached: 99_000 }), { usage: { exactPrompts: false } });
  const { promptTokens, cachedTokens } = await stopAtFifthWord(gateway);
  expect(promptTokens).toBeGreaterThan(0);
  expect(cachedTokens).toBe(promptTokens);
});

test("a rate is still charged for a refused prompt", async () => {
  const policies = { default: { rate: { tokensPerMinute: 10, burstSeconds: 3600 } } };
  const { gateway } = await setUp(refuseAsTooLong, { policies });
  const body = { messages: say(CUE + "a".repeat(1600)), max_tokens: 1 };
  expect((await gateway.post("alice", body)).status).toBe(400);
  expect((await gateway.post("alice", body)).status).toBe(429);
});

test("a refused rerank is not billed", async () => {
  const engine = await startFakeEngine({
    intercept({ route, body }, response) {
      if (route !== "/rerank") return false;
      const results = body.documents.map((_, index) => ({ index, relevance_score: 1 }));
      if (body.query.includes(CUE)) refuseAsTooLong(response);
      else response.end(JSON.stringify({ results }));
      return true;
    },
  });
  const entry = { task: "rerank", verify: false, prices: PRICES };
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url], entry) });
  const body = { query: CUE.repeat(1000), documents: Array(100).fill("a") };
  const refused = await gateway.post("alice", body, { path: "/v1/rerank" });
  expect((await refused.json()).error.code).toBe("context_length_exceeded");
  expect(await gateway.usage()).toMatchObject([NOTHING]);
});

test("a stuck engine is not billed, and its fallback's answer is", SLOW, async () => {
  const [stuck, spare] = [await startFakeEngine(), await startFakeEngine()];
  stuck.script(CUE, () => {});
  const gateway = await gatewayForTest({
    models: {
      alone: { engine: "vllm", urls: [stuck.url] },
      m: { engine: "vllm", urls: [stuck.url], fallback: ["spare"] },
      spare: { engine: "vllm", urls: [spare.url] },
    },
    limits: { firstTokenTimeoutMs: 2000 },
  });
  const [failed, answer] = await Promise.all([
    gateway.post("alice", { messages, model: "alone" }),
    gateway.chat("alice", messages),
  ]);
  expect(failed.status).toBe(504);
  expect(await gateway.usage("by=model")).toMatchObject([
    { model: "alone", ...NOTHING },
    { model: "spare", promptTokens: answer.prompt, outputTokens: 1, estimatedRequests: 0 },
  ]);
});

test("a long cached turn that is stopped is billed by the engine's counts", async () => {
  const { gateway } = await setUp(longTurn({ cached: 99_000 }));
  const counts = { promptTokens: 100_000, cachedTokens: 99_000, outputTokens: 5 };
  expect(await stopAtFifthWord(gateway)).toMatchObject(counts);
});

test.each([
  [true, 100_000],
  [false, 0],
])(
  "a hit that is not yet known is assumed only if the engine may report one: %s",
  async (hasCache, cachedTokens) => {
    const engine = await startFakeEngine({ hasCache });
    engine.script(CUE, longTurn({}));
    const cache = hasCache ? undefined : "none";
    const gateway = await gatewayForTest({
      models: modelsAt("vllm", [engine.url], { cache }),
    });
    expect(await stopAtFifthWord(gateway)).toMatchObject({ promptTokens: 100_000, cachedTokens });
  },
);

test(
  "a padded turn that is stopped has its exact prompt, and is billed as a miss",
  SLOW,
  async () => {
    const policies = { default: { padding: { ttftMs: 200 } } };
    for (const cached of [0, 99_000]) {
      const { gateway } = await setUp(longTurn({ cached }), { policies });
      const counts = { promptTokens: 100_000, cachedTokens: 0, outputTokens: 5 };
      expect(await stopAtFifthWord(gateway)).toMatchObject(counts);
    }
  },
);

test(
  "a padded turn that is stopped is billed the same whether or not its engine had finished",
  SLOW,
  async () => {
    const policies = { default: { padding: { ttftMs: 200, tokenIntervalMs: 20_000 } } };
    const billAfter = async (answer) => {
      const { gateway } = await setUp(answer, { policies });
      return billOf(gateway, async () =>
        hangUpAt(await gateway.post("alice", { messages, stream: true })),
      );
    };
    const words = [{ content: "One" }, { content: " two" }];
    const finished = await billAfter((response) => answerWith(response, words));
    expect(finished.outputTokens).toBe(1);
    expect(await billAfter((response) => response.write(sse(delta(words[0]))))).toEqual(finished);
  },
);

test.each([
  ["before the first token", () => {}, undefined],
  ["before padding lets out a token that came", longTurn({ cached: 99_000 }), { ttftMs: 50_000 }],
])("a caller that hangs up %s is not billed", async (_, answer, padding) => {
  const { engine, gateway } = await setUp(answer, { policies: { default: { padding } } });
  const bill = await billOf(gateway, async () => {
    const caller = new AbortController();
    const reply = gateway.post("alice", { messages }, { signal: caller.signal });
    await expect.poll(() => engine.requestsWith(CUE).length).toBe(1);
    caller.abort();
    await expect(reply).rejects.toThrow();
  });
  expect(bill).toMatchObject(NOTHING);
});

test("the worker's reply that is stopped has the prompt and the hit of a whole one", async () => {
  const gateway = await gatewayForTest();
  const body = { messages: say(freshText(200)), ignore_eos: true };
  const { whole, stopped } = await wholeAndStopped(gateway, body, { limit: 10_000 });
  const { promptTokens, cachedTokens } = whole;
  expect(cachedTokens).toBeGreaterThan(100);
  expect(stopped).toMatchObject({ promptTokens, cachedTokens, estimatedRequests: 1 });
});
