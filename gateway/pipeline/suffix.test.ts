// The engine is a double, which shows what it was sent. real-routes.test.ts has the real ones.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, say, user } from "../../testing/gateway.ts";

const fimTemplate = "<pre>{prompt}<suf>{suffix}<mid>";
const path = "/v1/completions";

async function setUp(kind, config) {
  const engine = await startFakeEngine();
  const { m } = modelsAt(kind, [engine.url], UNPROBED);
  const gateway = await gatewayForTest({
    models: { m: { ...m, fimTemplate }, bare: m },
    ...config,
  });
  async function ask(body, options = { path }, name = "alice") {
    engine.requests.length = 0;
    const response = await gateway.post(name, body, options);
    const { error } = await response.json();
    const dropped = response.headers.get("kvfence-ignored-fields");
    return { error, dropped, sent: engine.requestsWith("CUE").at(-1)?.body };
  }
  return ask;
}

test("a suffix is written into the prompt as it is, and sealed with it", async () => {
  const ask = await setUp("vllm");
  const { sent } = await ask({ prompt: "CUE {suffix}", suffix: "$& {prompt}", n: 2 });
  expect(sent).toMatchObject({
    prompt: "<pre>CUE {suffix}<suf>$& {prompt}<mid>",
    cache_salt: expect.any(String),
  });
  expect(sent).not.toHaveProperty("suffix");
  expect((await ask({ prompt: "CUE", suffix: "" })).sent.prompt).toBe("CUE");
});

test("a suffix that cannot be served is refused, unless the policy drops it", async () => {
  const ask = await setUp("vllm", {
    policies: { lax: { ignoreFields: ["suffix"] } },
    keys: [user("alice"), user("bob", { policy: "lax" })],
  });
  const body = { prompt: "CUE", suffix: "end" };
  const bare = { ...body, model: "bare" };
  const kvfence = { labels: [{ sources: [], readers: ["m"] }] };
  expect((await ask(bare)).error.message).toContain("fimTemplate");
  for (const fields of [
    { suffix: 1 },
    { prompt: [1] },
    { prompt: ["a", "b"] },
    { echo: true, logprobs: 0 },
  ]) {
    expect((await ask({ ...body, ...fields })).error.param).toBe("suffix");
  }
  expect((await ask({ ...body, kvfence })).error.message).toContain("link");
  expect(await ask(bare, { path }, "bob")).toMatchObject({ dropped: "suffix" });
});

test("a template needs a place for each text", () => {
  const models = modelsAt("vllm", ["http://127.0.0.1:1"], { fimTemplate: "{prompt}" });
  expect(() => configOf({ models })).toThrow("fimTemplate");
});

test("a chat's ending is refused where it is unclear, or the engine would pass over it", async () => {
  const ask = await setUp("sglang");
  const begun = [...say("CUE"), { role: "assistant", content: "It is" }];
  const blamed = async (body) => (await ask(body, {})).error?.param;
  const continued = { messages: begun, continue_final_message: true };
  expect([
    await blamed({ ...continued, add_generation_prompt: false }),
    await blamed({ ...continued, add_generation_prompt: true }),
    await blamed({ ...continued, messages: say("CUE") }),
    await blamed({ messages: begun, add_generation_prompt: false }),
  ]).toEqual([
    undefined,
    "add_generation_prompt",
    "continue_final_message",
    "add_generation_prompt",
  ]);
});
