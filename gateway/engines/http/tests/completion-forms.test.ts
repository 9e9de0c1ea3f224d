// Token ids and scored prompts. The engine is a double, since a real one cannot be made to lose a salt.
import { expect, test } from "vitest";
import {
  modelsAt,
  sse,
  startFakeEngine,
  UNPROBED,
} from "../../../../testing/engines/fake-engine.ts";
import { CONFIG, flowGateway } from "../../../../testing/flow.ts";
import { configOf, freshText, gatewayForTest } from "../../../../testing/gateway.ts";
import { SLOW } from "../../../../testing/slow.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const SCORING = { echo: true, logprobs: 1, max_tokens: 0 };
const idsOf = (text) => [...Buffer.from(text)];

async function setUp(settings, { kind = "vllm", entry, limits } = {}) {
  const engine = await startFakeEngine(settings);
  const gateway = await gatewayForTest({ models: modelsAt(kind, [engine.url], entry), limits });
  async function complete(body, name = "alice") {
    const reply = await (await gateway.post(name, body, { path: "/v1/completions" })).json();
    return { ...reply, cached: reply.usage?.prompt_tokens_details?.cached_tokens };
  }
  return { engine, complete };
}

test("a prompt of ids hits in its own domain only, and is probed when first sent", async () => {
  const { engine, complete } = await setUp();
  const sentIds = () => engine.requests.filter(({ body }) => Array.isArray(body.prompt));
  expect(sentIds()).toEqual([]);
  const prompt = [idsOf(freshText(200)), idsOf(freshText(100))];
  expect((await complete({ prompt })).cached).toBeLessThan(4);
  expect(sentIds().length).toBeGreaterThan(10);
  expect((await complete({ prompt })).cached).toBe(300);
  expect((await complete({ prompt }, "zoe")).cached).toBeLessThan(4);
});

test.each([
  ["ids", (body) => Array.isArray(body.prompt), { prompt: idsOf("private") }, "shape_not_isolable"],
  ["scoring", (body) => body.echo, { prompt: "private", ...SCORING }, "isolation_unproven"],
])("an engine that loses the salt of %s gets no such request", async (_, loses, body, code) => {
  const { engine, complete } = await setUp({
    saltOf: (each) => (loses(each) ? undefined : each.cache_salt),
  });
  expect((await complete(body)).error?.code).toBe(code);
  expect(engine.requestsWith(JSON.stringify(body.prompt))).toEqual([]);
  expect((await complete({ prompt: "plain" })).choices).toHaveLength(1);
});

test("doctor names an engine that loses the salt of ids", SLOW, async () => {
  const { url } = await startFakeEngine({
    saltOf: (each) => (Array.isArray(each.prompt) ? undefined : each.cache_salt),
  });
  const { models } = await assessDeployment(configOf({ models: modelsAt("vllm", [url]) }));
  expect(models[0].replicas[0].findings).toContainEqual({
    severity: "note",
    problem: expect.stringMatching(/token ids are refused, because one domain hit/),
    fix: expect.stringContaining("cache_salt"),
  });
});

test("SGLang is never sent an id that it cannot spell", async () => {
  const { engine, complete } = await setUp({}, { kind: "sglang", entry: UNPROBED });
  engine.intercept = ({ route, body }, response) => {
    if (route !== "/detokenize") return false;
    const isKnown = body.tokens[0] < 1000;
    return response
      .writeHead(isKnown ? 200 : 400)
      .end(JSON.stringify(isKnown ? { text: "a" } : {}));
  };
  expect((await complete({ prompt: [5, 999] })).choices).toHaveLength(1);
  expect((await complete({ prompt: [5, 1000, 6] })).error.param).toBe("prompt");
  expect(engine.requestsWith("[5,1000,6]")).toEqual([]);
  expect((await complete({ prompt: "a", ...SCORING })).error.code).toBe("unsupported_parameter");
});

test("a scored prompt keeps its likeliest alternative, and is bounded", async () => {
  const { engine, complete } = await setUp(
    {},
    { entry: UNPROBED, limits: { maxScoredTokens: 40 } },
  );
  const logprobs = {
    tokens: ["cue", " b"],
    token_logprobs: [null, -3],
    top_logprobs: [null, { " b": -3, " a": -1 }],
    text_offset: [0, 3],
  };
  const choice = { text: "cue b", logprobs, finish_reason: "length" };
  engine.script("cue b", (response) => response.end(sse({ choices: [choice] })));
  expect((await complete({ prompt: "cue b", ...SCORING })).choices).toEqual([
    { index: 0, ...choice },
  ]);

  const paramOf = async (fields) => (await complete({ ...SCORING, ...fields })).error?.param;
  expect(await paramOf({ prompt: freshText(40) })).toBeUndefined();
  expect(await paramOf({ prompt: freshText(41) })).toBe("prompt");
  expect(await paramOf({ prompt: freshText(40), logprobs: 4 })).toBe("prompt");
});

test("bad prompts are refused, with their field", async () => {
  const { complete } = await setUp({}, { entry: UNPROBED });
  const cases = [
    [{ prompt: [] }, "prompt"],
    [{ prompt: [1, -1] }, "prompt"],
    [{ prompt: [1.5] }, "prompt"],
    [{ prompt: [[1], [2 ** 32]] }, "prompt[1]"],
    [{ prompt: ["a", [1]] }, "prompt"],
    [{ prompt: ["a", ""] }, "prompt[1]"],
    [{ prompt: Array(129).fill("a") }, "prompt"],
    [{ prompt: ["a", "b"], n: 65 }, "n"],
    [{ prompt: "a", max_tokens: 0 }, "max_tokens"],
    [{ prompt: "a", prompt_logprobs: 1, stream: true }, "prompt_logprobs"],
    [{ prompt: "a".repeat(200_000), n: 100, echo: true }, "echo"],
  ];
  for (const [body, param] of cases) expect((await complete(body)).error?.param).toBe(param);
});

test("a prompt that the link guard cannot read is refused", async () => {
  const { send } = await flowGateway();
  const statusOf = async (body) =>
    (await send({ ...body, kvfence: { labels: [CONFIG] } }, { path: "/v1/completions" })).status;
  expect(await statusOf({ prompt: "a" })).toBe(200);
  expect(await statusOf({ prompt: [97] })).toBe(400);
  expect(await statusOf({ prompt: "a", ...SCORING })).toBe(400);
});
