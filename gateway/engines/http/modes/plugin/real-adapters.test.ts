// @module-tag heavy
// Public prompts under LoRA adapters, on real vLLM with the plugin.
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { writeAdapter } from "../../../../../testing/engines/lora-adapter.ts";
import { callEngine, sharedEngine } from "../../../../../testing/engines/python-engine.ts";
import { gatewayForTest, under } from "../../../../../testing/gateway.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";

const SUPPORT = freshText(200);
const FIELDS = { max_tokens: 6, temperature: 0, logprobs: true };
const PATIENT = { timeout: 180_000, interval: 1000 };

const logprobsOf = ({ choices }) => choices[0].logprobs.content.map(({ logprob }) => logprob);

test("each adapter shares its own copy of a prompt, and answers as it does cold, also after a reload", async (context) => {
  const folder = scratchFolder();
  const paths = ["sql", "poems"].map((name, seed) => writeAdapter(join(folder, name), seed));
  const flags = `--plugin --max-model-len=1024 --enable-lora --lora-modules sql=${paths[0]} poems=${paths[1]}`;
  const vllm = sharedEngine("vllm", flags.split(" "), { VLLM_ALLOW_RUNTIME_LORA_UPDATING: "1" });
  context.onTestFinished(vllm.stop);
  const m = { ...(await vllm.entry(context)), plugin: "required", healthIntervalMs: 1000 };
  const adapter = { engine: "lora", base: "m" };
  const gateway = await gatewayForTest({
    models: { m, sql: adapter, poems: adapter },
    publicPrompts: { support: { text: SUPPORT } },
  });
  const messages = under(SUPPORT, freshText(60));

  /** Resolves with the cold run's log probabilities. Alice must find nothing of her own at first. */
  async function expectSharedAndRight(model) {
    const body = { model, messages, cache_salt: randomUUID(), ...FIELDS };
    const cold = await (await callEngine(m.urls[0], "/v1/chat/completions", body)).json();
    const replies = [];
    for (const name of ["alice", "alice", "zoe"]) {
      replies.push(await gateway.chat(name, messages, { model, ...FIELDS }));
    }
    const [first, again, stranger] = replies;
    expect(first.headers.get("kvfence-public")).toBe("shared");
    expect(Math.abs(first.cached - 200)).toBeLessThanOrEqual(16);
    expect(again.cached).toBeGreaterThan(250);
    expect(stranger.cached).toBe(first.cached);
    for (const reply of replies) {
      expect(reply.text).toBe(cold.choices[0].message.content);
      expect(logprobsOf(reply.body)).toEqual(
        logprobsOf(cold).map((each) => expect.closeTo(each, 3)),
      );
    }
    return logprobsOf(cold);
  }

  const answers = [];
  for (const model of ["m", "sql", "poems"]) answers.push(await expectSharedAndRight(model));

  const warmupTokens = () => gateway.metric("warmup_tokens");
  const before = await warmupTokens();
  const reload = { lora_name: "sql", lora_path: writeAdapter(paths[0], 2), load_inplace: true };
  expect((await callEngine(m.urls[0], "/v1/load_lora_adapter", reload)).status).toBe(200);
  await expect.poll(warmupTokens, PATIENT).toBeGreaterThan(before + 190);
  const publicUse = async () => {
    const { headers } = await gateway.chat("bob", under(SUPPORT, "hi"), { model: "sql" });
    return headers.get("kvfence-public");
  };
  await expect.poll(publicUse, PATIENT).toBe("shared");
  answers.push(await expectSharedAndRight("sql"));

  // Otherwise the wrong blocks would have given the right answer.
  expect(new Set(answers.map(([first]) => first.toFixed(2))).size).toBe(4);
});
