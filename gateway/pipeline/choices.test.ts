// The engine is a double with a real prefix cache. lm-eval.test.ts has real vLLM.
import { expect, test } from "vitest";
import { modelsAt, sse, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { textChunk } from "../../testing/engines/scripted-gateway.ts";
import { answerWith, callPiece } from "../../testing/engines/scripts.ts";
import { ALL_READ, CUE, flowGateway, labelled } from "../../testing/flow.ts";
import { eventsOf, freshText, gatewayForTest, say } from "../../testing/gateway.ts";

const TEXT = { path: "/v1/completions" };

async function setUp(changes = {}) {
  const engine = await startFakeEngine();
  const models = modelsAt("vllm", [engine.url], UNPROBED);
  return { engine, gateway: await gatewayForTest({ models, ...changes }) };
}

const errorOf = async (response) => [response.status, (await response.json()).error?.code];

test("n choices stay in their domain, have their own seeds, and pay for one prompt", async () => {
  const { engine, gateway } = await setUp();
  const text = freshText(300);
  const { body, prompt, cached } = await gateway.chat("alice", say(text), { n: 3, seed: 7 });
  expect(body.choices.map(({ index, message }) => `${index} ${message.content}`)).toEqual([
    "0 ok",
    "1 ok",
    "2 ok",
  ]);
  const sent = engine.requestsWith(text).map((request) => request.body);
  expect(sent.map(({ seed }) => seed).sort()).toEqual([7, 8, 9]);
  expect(sent.filter((each) => "n" in each)).toEqual([]);
  expect([cached, body.usage.completion_tokens]).toEqual([0, 3]);
  expect(await gateway.usage()).toMatchObject([
    { requests: 3, promptTokens: prompt, cachedTokens: 0, outputTokens: 3 },
  ]);

  expect(await gateway.chat("alice", say(text))).toMatchObject({ prompt, cached: prompt });
  expect((await gateway.chat("zoe", say(text), { n: 2 })).cached).toBe(0);
});

test("a streamed list of prompts is one reply, whose choices each echo their own text", async () => {
  const { gateway } = await setUp();
  const stream = { stream: true, stream_options: { include_usage: true } };
  const request = { prompt: ["first ", "the second "], n: 2, echo: true, ...stream };
  const events = await eventsOf(await gateway.post("alice", request, TEXT));
  expect(events.pop()).toBe("[DONE]");
  expect(new Set(events.map(({ id }) => id)).size).toBe(1);
  expect(events.pop().usage).toMatchObject({ prompt_tokens: 17, completion_tokens: 4 });

  const texts = ["", "", "", ""];
  for (const [{ index, text, finish_reason }] of events.map(({ choices }) => choices)) {
    texts[index] += text + (finish_reason ? "." : "");
  }
  expect(texts).toEqual(["first ok.", "first ok.", "the second ok.", "the second ok."]);
});

test("choices run within their caller's places, and wait for each other", async () => {
  const { engine, gateway } = await setUp({
    limits: { maxRequestsPerParty: 2, maxQueuedPerParty: 1 },
  });
  let [running, most] = [0, 0];
  engine.compile = async () => {
    most = Math.max(most, ++running);
    await engine.sleep(10);
    running--;
  };
  expect((await gateway.chat("alice", say("Hello"), { n: 12 })).body.choices).toHaveLength(12);
  expect(most).toBeLessThanOrEqual(2);
  expect((await gateway.chat("alice", say("Hello"), { n: 2 })).body.choices).toHaveLength(2);
});

test.each([{ requestsPerMinute: 5 }, { tokensPerMinute: 1000 }])(
  "a rate of %j is asked for all choices before any is sent",
  async (rate) => {
    const policies = { default: { rate: { ...rate, burstSeconds: 60 } } };
    const { engine, gateway } = await setUp({ policies });
    const ask = (n) => gateway.post("alice", { messages: say("Hello"), max_tokens: 200, n });
    expect(await errorOf(await ask(12))).toEqual([400, "request_exceeds_quota"]);
    expect(engine.requestsWith("Hello")).toEqual([]);
    expect((await ask(2)).status).toBe(200);
  },
);

test("choices overrun a budget by no more than one of them", async () => {
  const budgets = [{ tenant: "acme", dailyTokens: 250 }];
  const { engine, gateway } = await setUp({ usage: { budgets } });
  const prompt = Array.from({ length: 20 }, () => `cue${freshText(97)}`);
  expect((await gateway.post("alice", { prompt }, TEXT)).status).toBe(402);
  expect(engine.requestsWith("cue")).toHaveLength(3);
  expect(await gateway.usage()).toMatchObject([{ promptTokens: 300 }]);
});

test("every choice's calls are checked", async () => {
  const { engine, send } = await flowGateway();
  engine.script(CUE, (response, { body }) =>
    answerWith(
      response,
      [callPiece(0, body.seed === 2 ? "post_issue" : "submit", "{}")],
      "tool_calls",
    ),
  );
  const { choices, kvfence } = (await send({ ...labelled(ALL_READ), n: 3, seed: 1 })).json();
  const called = choices.map(({ message }) => message.tool_calls?.[0].function.name);
  expect(called).toEqual(["submit", undefined, "submit"]);
  expect(kvfence.rejected).toEqual(choices[1].kvfence.rejected);
  expect(kvfence.rejected).toHaveLength(1);
});

test("under padding, no choice shows a hit or starts before the first is due", async () => {
  const { engine, gateway } = await setUp({ policies: { default: { padding: { ttftMs: 100 } } } });
  const text = freshText(300);
  const arrivalsMs = [];
  engine.compile = (body) =>
    JSON.stringify(body).includes(text) && arrivalsMs.push(performance.now());
  const startedMs = performance.now();
  const { cached } = await gateway.chat("alice", say(text), { n: 2 });
  expect(cached).toBeUndefined();
  expect(arrivalsMs[1] - startedMs).toBeGreaterThan(90);
  expect(await gateway.usage()).toMatchObject([{ cachedTokens: 0, outputTokens: 2 }]);

  const scoring = await gateway.post("alice", { prompt: "a", echo: true, logprobs: 1 }, TEXT);
  expect(await errorOf(scoring)).toEqual([400, "unsupported_parameter"]);
});

test("one model answers all choices, and one that fails ends the others", async () => {
  const [large, small] = await Promise.all([startFakeEngine(), startFakeEngine()]);
  const { m } = modelsAt("vllm", [large.url], UNPROBED);
  const gateway = await gatewayForTest({
    models: { m: { ...m, fallback: ["small"] }, small: { ...m, urls: [small.url] } },
  });
  const unanswered = [];
  large.script("later", (response, { body }) => {
    if (body.seed === 1) answerWith(response, [{ content: "ok" }], "stop");
    else if (body.seed === 2) response.writeHead(500).end("{}");
    else unanswered.push(response);
  });
  const failed = await gateway.post("alice", { messages: say("later"), n: 3, seed: 1 });
  expect(await errorOf(failed)).toEqual([502, "engine_failed"]);
  expect(small.requestsWith("later")).toEqual([]);
  await expect.poll(() => unanswered.every(({ destroyed }) => destroyed)).toBe(true);

  large.script("sooner", (response) => response.writeHead(500).end("{}"));
  const { headers } = await gateway.chat("alice", say("sooner"), { n: 3 });
  expect(headers.get("kvfence-fallback")).toBe("small");
  expect(small.requestsWith("sooner")).toHaveLength(3);
});

test("a hang-up ends every choice, and frees their places", async () => {
  const { engine, gateway } = await setUp({ limits: { maxRequestsPerParty: 4 } });
  const open = [];
  engine.script("endless", (response) => {
    open.push(response);
    response.write(sse(textChunk("Once")));
  });
  const stream = await gateway
    .client("alice")
    .chat.completions.create({ model: "m", messages: say("endless"), n: 9, stream: true });
  await expect.poll(() => open.length).toBe(4);
  stream.controller.abort();
  await expect.poll(() => open.every(({ destroyed }) => destroyed)).toBe(true);

  const next = await gateway.post("alice", { messages: say("endless"), n: 4, stream: true });
  await expect.poll(() => open.length).toBe(8);
  await next.body.cancel();
});
