// The engine is a double, with one token for each character. real-routes.test.ts has the real ones.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say, under, user } from "../../testing/gateway.ts";

async function setUp({ kind = "vllm", settings = UNPROBED, config, ...behaviour } = {}) {
  const engine = await startFakeEngine(behaviour);
  const models = modelsAt(kind, [engine.url], settings);
  const gateway = await gatewayForTest({ models, ...config?.(models.m) });
  const ask = async (path, body, name = "alice") =>
    (await gateway.post(name, body, { path })).json();
  return { engine, gateway, ask };
}

test("messages on a public prompt get no marker, and warm no cache", async () => {
  const text = freshText(100);
  const config = () => ({ publicPrompts: { p: { text } } });
  const { engine, gateway, ask } = await setUp({ settings: {}, config });
  const messages = under(text, "CUE");
  const { tokens, count } = await ask("/tokenize", { messages });
  expect(await ask("/tokenize", { messages }, "zoe")).toMatchObject({ tokens });
  expect(engine.requestsWith("CUE")).toEqual([]);
  expect((await ask("/detokenize", { tokens })).prompt).toContain(text);
  expect((await gateway.chat("alice", messages)).prompt).toBeGreaterThan(count);
});

test("text never reaches a tokenizer that would remember it", async () => {
  const seen = [];
  const intercept = ({ route, body }, response) => {
    seen.push(body);
    return route === "/server_info" && response.end('{"tokenizer_backend":"fastokens"}');
  };
  const { ask } = await setUp({ kind: "sglang", settings: {}, intercept });
  expect((await ask("/tokenize", { prompt: "CUE" })).error.code).toBe("isolation_failed");
  expect(JSON.stringify(seen)).not.toContain("CUE");
});

test("it is charged to the token rate, and not billed", async () => {
  const config = () => ({
    policies: { slow: { rate: { tokensPerMinute: 150 } } },
    keys: [user("alice", { policy: "slow" })],
  });
  const { ask, gateway } = await setUp({ config });
  const prompt = "a".repeat(400);
  expect((await ask("/tokenize", { prompt })).count).toBe(400);
  expect((await ask("/tokenize", { prompt })).error.code).toBe("rate_limited");
  expect((await gateway.usage()).filter(({ promptTokens }) => promptTokens)).toEqual([]);
});

test("an end user is not told what is left of a rate that others draw on", async () => {
  const config = () => ({ policies: { default: { rate: { tokensPerMinute: 6000 } } } });
  const { gateway } = await setUp({ config });
  const leftFor = async (names) =>
    (await gateway.post("alice", { prompt: "a", ...names }, { path: "/tokenize" })).headers.get(
      "x-ratelimit-remaining-tokens",
    );
  expect(await leftFor({})).toMatch(/^\d+$/);
  expect(await leftFor({ user: "u1" })).toBeNull();
});

test("a model need be named only where the caller has several", async () => {
  const config = (m) => ({
    models: { m, other: m },
    policies: { one: { models: ["other"] } },
    keys: [user("alice"), user("bob", { policy: "one" })],
  });
  const { ask } = await setUp({ config });
  const body = { model: undefined, prompt: "a" };
  expect((await ask("/tokenize", body, "bob")).tokens).toEqual([97]);
  expect((await ask("/tokenize", body)).error.param).toBe("model");
});

test("the tokenizer's description needs a key, and leaves out the engine's paths", async () => {
  const info = JSON.stringify({ eos_token: "</s>", name_or_path: "/models/secret" });
  const intercept = ({ route }, response) => route === "/tokenizer_info" && response.end(info);
  const { gateway } = await setUp({ intercept });
  const url = `${gateway.url}/tokenizer_info`;
  const headers = { authorization: `Bearer ${keyOf("alice")}` };
  expect(await (await fetch(url, { headers })).json()).toEqual({ eos_token: "</s>" });
  expect((await fetch(url)).status).toBe(401);
});

test("bad input is refused before it reaches the engine", async () => {
  const { ask, engine } = await setUp();
  const reached = [];
  engine.intercept = ({ route }) => void (route.endsWith("tokenize") && reached.push(route));
  const image = { type: "image_url", image_url: { url: "data:image/png;base64,AAAA" } };
  const kvfence = { labels: [{ sources: [], readers: ["elsewhere"] }] };
  const cases = [
    ["/detokenize", { tokens: [-1] }, "tokens"],
    ["/detokenize", { tokens: [2 ** 32] }, "tokens"],
    ["/detokenize", { tokens: [1], skip_special_tokens: true }, "skip_special_tokens"],
    ["/tokenize", {}, "prompt"],
    ["/tokenize", { prompt: "a", messages: say("a") }, "prompt"],
    ["/tokenize", { prompt: "a", with_pieces: true }, "with_pieces"],
    ["/tokenize", { messages: say("a"), chat_template: "{{ 1 }}" }, "chat_template"],
    ["/tokenize", { messages: say([image]) }, "images"],
    ["/tokenize", { prompt: "a".repeat(2 ** 20) }, "body_too_large"],
    ["/tokenize", { prompt: "a", kvfence }, "flow_refused"],
  ];
  for (const [path, body, blamed] of cases) {
    const { error } = await ask(path, body);
    expect([error.param, error.code]).toContain(blamed);
  }
  expect(reached).toEqual([]);
});
