// @module-tag heavy
// Real vLLM with its host-memory tier. A plain copy stands in for the CUDA one.
import { expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { ENGINE_KEY } from "../../../../../testing/engines/llama-server.ts";
import { sharedEngine, THIN } from "../../../../../testing/engines/python-engine.ts";
import { startRankProxy } from "../../../../../testing/engines/rank-proxy.ts";
import { configOf, gatewayForTest, say, under } from "../../../../../testing/gateway.ts";
import { assessDeployment } from "../../../../commands/doctor/doctor.ts";

const BLOCK_TOKENS = 16;
const POOL_TOKENS = 2048;
const TIER_TOKENS = 4096;
/** Two layers, each with a key and a value of 64 floats for a token. */
const TOKEN_BYTES = 2 * 2 * 64 * 4;
const FLAGS = [
  "--max-model-len=1024",
  `--num-gpu-blocks-override=${POOL_TOKENS / BLOCK_TOKENS + 1}`,
  `--kv-offloading-size=${(TIER_TOKENS * TOKEN_BYTES) / 2 ** 30}`,
];
const SUPPORT = freshText(100);
const MESSAGES = under(SUPPORT, freshText(800));
const FIELDS = { max_tokens: 8, temperature: 0, logprobs: true };

async function deploy(context, flags, model) {
  const vllm = sharedEngine("vllm", [...flags, ...FLAGS], THIN);
  context.onTestFinished(() => vllm.stop());
  const entry = await vllm.entry(context);
  const proxy = await startRankProxy(entry.urls[0], 0, {});
  const config = {
    models: { m: { ...entry, urls: [proxy.url], ...model } },
    publicPrompts: { support: { text: SUPPORT } },
  };
  const gateway = await gatewayForTest(config);
  const headers = { authorization: `Bearer ${ENGINE_KEY}`, "content-type": "application/json" };
  const callEngine = async (path, body) => {
    const post = body && { method: "POST", body: JSON.stringify(body) };
    return (await fetch(entry.urls[0] + path, { headers, ...post })).json();
  };
  return {
    ...gateway,
    status: () => callEngine("/v1/kvfence/status"),
    doctor: async () => (await assessDeployment(configOf(config))).models[0].replicas[0],
    async flood() {
      for (let sent = 0; sent < 3 * (POOL_TOKENS + TIER_TOKENS); ) {
        sent += (await gateway.chat("zoe", say(freshText(900)))).prompt;
      }
    },
    /** A purge changes the salt too, so only the request as it was sent shows what is left. */
    async resendLast() {
      const { path, body } = proxy.calls.findLast(({ path }) => path === "/v1/chat/completions");
      const whole = { ...body, stream: false, stream_options: undefined };
      const { usage } = await callEngine(path, whole);
      return usage.prompt_tokens_details?.cached_tokens ?? 0;
    },
  };
}

const wholeBlocksOf = (tokens) => tokens - (tokens % BLOCK_TOKENS);
const logprobsOf = ({ body }) => body.choices[0].logprobs.content.map(({ logprob }) => logprob);

test("with the plugin, a prompt outlasts a flood of three times both tiers, and not a purge", async (context) => {
  // The reserve, like the prompt, is more than the GPU keeps for everyone.
  const budgets = [{ tenant: "acme", reserveTokens: 2048 }];
  const site = await deploy(context, ["--plugin"], { budgets });
  const { tier, keptTokens } = await site.status();
  expect(tier.tokens).toBe(keptTokens);
  expect(keptTokens).toBeGreaterThan(0.9 * TIER_TOKENS);
  expect(keptTokens).toBeLessThan(TIER_TOKENS);

  const first = await site.chat("alice", MESSAGES, FIELDS);
  expect(Math.abs(first.cached - 100)).toBeLessThanOrEqual(BLOCK_TOKENS);
  await site.flood();
  const stranger = await site.chat("zoe", MESSAGES, FIELDS);
  const again = await site.chat("alice", MESSAGES, FIELDS);
  expect(stranger.cached).toBe(first.cached);
  expect(again.cached).toBeGreaterThanOrEqual(wholeBlocksOf(again.prompt - 1));
  expect(again.text).toBe(first.text);
  expect(logprobsOf(again)).toEqual(logprobsOf(first).map((each) => expect.closeTo(each, 3)));

  const { body } = await site.admin("purge", { tenant: "acme" });
  expect(body.replicas).toMatchObject([{ state: "freed" }]);
  const purged = await site.resendLast();
  expect(purged).toBe(first.cached);
  await site.admin("purge", { tenant: "globex" });
  expect((await site.status()).tier.usedTokens).toBe(0);
  console.log({ prompt: first.prompt, owner: again.cached, stranger: stranger.cached, purged });

  expect((await site.doctor()).promises.P3).toMatchObject({
    holds: true,
    how: expect.stringContaining("host memory"),
  });
});

test("on the stock tier, it outlasts a purge, and not a flood", async (context) => {
  const site = await deploy(context, [], {});
  await site.chat("alice", MESSAGES, FIELDS);
  await site.flood();
  const again = await site.chat("alice", MESSAGES, FIELDS);
  expect(again.cached).toBeLessThan(200);

  const { body } = await site.admin("purge", { tenant: "acme" });
  expect(body.replicas).toMatchObject([{ state: "unreachable" }]);
  const purged = await site.resendLast();
  expect(purged).toBeGreaterThanOrEqual(wholeBlocksOf(again.prompt - 1));
  console.log({ prompt: again.prompt, owner: again.cached, purged });
});
