// @module-tag heavy
// Where vLLM and SGLang would answer wrongly with a 200, if they were asked in the wrong way.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { writeAdapter } from "../../../../testing/engines/lora-adapter.ts";
import { sharedEngine } from "../../../../testing/engines/python-engine.ts";
import { gatewayForTest, say } from "../../../../testing/gateway.ts";

const CONTEXT_TOKENS = 2048;
const folder = writeAdapter(mkdtempSync(join(tmpdir(), "kvfence-adapter-")));
afterAll(() => rmSync(folder, { recursive: true }));

const FLAGS = {
  vllm: `--max-model-len=${CONTEXT_TOKENS} --lora-modules noise=${folder}`,
  sglang: `--context-length=${CONTEXT_TOKENS} --lora-paths noise=${folder} --lora-backend torch_native`,
};
const ASKS_FOR_ADAPTER = { vllm: "noise", sglang: "m:noise" };
const ROUTES = {
  "/v1/chat/completions": { messages: say("Hello there") },
  "/v1/completions": { prompt: "Hello there" },
};

async function textOf(reply) {
  const { choices } = await (await reply).json();
  return choices[0].text ?? choices[0].message.content;
}

describe.each(["vllm", "sglang"])("%s", (name) => {
  const flags = [...FLAGS[name].split(" "), "--enable-lora"];
  const engine = sharedEngine(name, flags, { SGLANG_UNPINNED: "1" });
  afterAll(() => engine.stop());

  test("the adapter answers, and not its base", async (context) => {
    const m = await engine.entry(context);
    const gateway = await gatewayForTest({ models: { m, noise: { engine: "lora", base: "m" } } });
    const headers = { authorization: `Bearer ${m.apiKey}`, "content-type": "application/json" };
    for (const [path, prompt] of Object.entries(ROUTES)) {
      const bodyFor = (model) => ({ model, ...prompt, max_tokens: 6, temperature: 0 });
      const direct = (model) =>
        textOf(
          fetch(m.urls[0] + path, {
            method: "POST",
            headers,
            body: JSON.stringify(bodyFor(model)),
          }),
        );
      const through = (model) => textOf(gateway.post("alice", bodyFor(model), { path }));
      const [base, adapted] = [await direct("m"), await direct(ASKS_FOR_ADAPTER[name])];
      expect(adapted).not.toBe(base);
      expect([await through("m"), await through("noise")]).toEqual([base, adapted]);
    }
  });

  test("an adapter that is not loaded is an error", async (context) => {
    const models = { m: await engine.entry(context), absent: { engine: "lora", base: "m" } };
    const gateway = await gatewayForTest({ models });
    for (const [path, prompt] of Object.entries(ROUTES)) {
      const reply = await gateway.post(
        "alice",
        { model: "absent", ...prompt, max_tokens: 1 },
        { path },
      );
      const error = { code: "engine_failed", message: expect.stringContaining("adapter") };
      expect(await reply.json()).toMatchObject({ error });
    }
  });

  test("a text completion fills the room that its prompt leaves, whatever its limit", async (context) => {
    const m = { ...(await engine.entry(context)), allowFields: ["ignore_eos"] };
    const { completions } = (await gatewayForTest({ models: { m } })).client("alice");
    const complete = (digits, max_tokens) =>
      completions.create({ model: "m", prompt: "7".repeat(digits), max_tokens, ignore_eos: true });
    for (const limit of [100, CONTEXT_TOKENS, 2 ** 20]) {
      const { usage } = await complete(CONTEXT_TOKENS - 40, limit);
      // SGLang keeps the last places for itself.
      expect(usage.total_tokens).toBeGreaterThanOrEqual(
        CONTEXT_TOKENS - (name === "sglang" ? 2 : 0),
      );
    }
    const tooLong = complete(CONTEXT_TOKENS + 1, CONTEXT_TOKENS);
    await expect(tooLong).rejects.toMatchObject({ code: "context_length_exceeded" });
  });
});
