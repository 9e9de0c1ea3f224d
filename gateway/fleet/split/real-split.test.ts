// @module-tag outside
import { expect, test } from "vitest";
import { BLOCK_TOKENS } from "../../../testing/engines/plugin-engine.ts";
import { callEngine } from "../../../testing/engines/python-engine.ts";
import { startSplitEngines } from "../../../testing/engines/split-engines.ts";
import { freshText, gatewayForTest, say, under } from "../../../testing/gateway.ts";
import { HEAVY } from "../../../testing/prerequisites.ts";

const SUPPORT = freshText(200);
const FIELDS = { max_tokens: 12, temperature: 0, logprobs: true };
const PATIENT = { timeout: 30_000 };

const wholeBlocksOf = (tokens) => tokens - (tokens % BLOCK_TOKENS);
const logprobsOf = ({ choices }) => choices[0].logprobs.content.map(({ logprob }) => logprob);

/** vLLM's own count of prompt tokens, by where their KV came from. */
async function sourcesAt(url) {
  const text = await (await fetch(`${url}/metrics`)).text();
  const countOf = (source) =>
    Number(
      new RegExp(`^vllm:prompt_tokens_by_source_total{.*"${source}".*} (.*)`, "m").exec(text)[1],
    );
  return { hit: countOf("local_cache_hit"), fetched: countOf("external_kv_transfer") };
}

test("a split over NIXL changes no output, crosses no domain, and is purged on both sides", {
  ...HEAVY,
  timeout: 900_000,
}, async (context) => {
  const [prefiller, sidecar] = await startSplitEngines(context);
  const urls = [sidecar, { url: prefiller, prefill: true }];
  const gateway = await gatewayForTest({
    // No probe may come between two readings of the engines' counts.
    models: {
      m: {
        engine: "vllm",
        urls,
        plugin: "required",
        probeIntervalMs: 800_000,
        warmIntervalMs: 800_000,
      },
    },
    publicPrompts: { support: { text: SUPPORT } },
  });
  const messages = under(SUPPORT, freshText(200));
  const body = { model: "m", messages, cache_salt: freshText(20), ...FIELDS };
  const unsplit = await (await callEngine(sidecar, "/v1/chat/completions", body)).json();

  async function ask(name) {
    const before = await Promise.all([prefiller, sidecar].map(sourcesAt));
    const reply = await gateway.chat(name, messages, FIELDS);
    const after = await Promise.all([prefiller, sidecar].map(sourcesAt));
    expect(reply.text).toBe(unsplit.choices[0].message.content);
    expect(logprobsOf(reply.body)).toEqual(
      logprobsOf(unsplit).map((each) => expect.closeTo(each, 4)),
    );
    const hits = after.map(({ hit }, side) => hit - before[side].hit);
    return { billed: reply.cached, hits, fetched: after[1].fetched - before[1].fetched };
  }

  const promptTokens = unsplit.usage.prompt_tokens;
  const [first, again, stranger] = [await ask("alice"), await ask("alice"), await ask("bob")];
  const publicTokens = first.billed;
  expect(publicTokens).toBeGreaterThan(100);
  expect(publicTokens).toBeLessThan(promptTokens - 100);
  expect(first).toMatchObject({
    hits: [publicTokens, publicTokens],
    fetched: promptTokens - publicTokens,
  });
  const ownTokens = wholeBlocksOf(promptTokens - 1);
  expect(again).toMatchObject({ billed: ownTokens, hits: [ownTokens, ownTokens] });
  expect(stranger).toEqual(first);

  const usedAt = async (url) => (await (await fetch(`${url}/v1/kvfence/status`)).json()).usedTokens;
  const usedBefore = await Promise.all([sidecar, prefiller].map(usedAt));
  const { replicas } = (await gateway.admin("purge", { tenant: "acme", user: "alice" })).body;
  for (const [side, { replica, state, freedBlocks }] of replicas.entries()) {
    expect(state).toBe("freed");
    expect(freedBlocks * BLOCK_TOKENS).toBeGreaterThanOrEqual(ownTokens - publicTokens);
    await expect
      .poll(() => usedAt(replica), PATIENT)
      .toBe(usedBefore[side] - freedBlocks * BLOCK_TOKENS);
  }
  expect(replicas).toHaveLength(2);
  expect([await ask("alice"), await ask("bob")]).toEqual([first, again]);
  expect(await gateway.metric("prefills_total", 'outcome="split"')).toBe(5);

  // vLLM refuses this limit, but only the decoder sees it, once the prefiller has cached the prompt.
  const refitted = await gateway.chat("zoe", say(freshText(400)), {
    max_tokens: 2000,
    logit_bias: { 2: 100 },
  });
  expect(refitted.cached).toBe(0);
  await context.annotate(JSON.stringify({ promptTokens, first, again, stranger, replicas }));
});
