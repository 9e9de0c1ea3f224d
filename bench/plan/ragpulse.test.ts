// @module-tag outside
// RAGPulse gives each prompt's chunks and their lengths, but no text. Here each chunk gets its own.
import { expect, test } from "vitest";
import { PrefixCache } from "../../kvcache/prefix-cache.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { pluginEngine } from "../../testing/engines/plugin-engine.ts";
import { THIN } from "../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf, under, user } from "../../testing/gateway.ts";
import { HEAVY, needData } from "../../testing/prerequisites.ts";
import { sum } from "../stats/sum.ts";
import { openLog } from "./logs/open-log.ts";

const BLOCK_TOKENS = 16;

/** Each request's session, and its chunks with how many of them the plan would register. */
async function ragPulse(context) {
  const log = await openLog({ trace: needData(context, "ragpulse"), blockTokens: BLOCK_TOKENS });
  const requests = [];
  await log.read("Reading", ({ identity, ids, tokens, publicSegments }) => {
    const chunks = ids.map((id, index) => ({ id, tokens: tokens[index] }));
    requests.push({ session: identity.session, chunks, opening: chunks.slice(0, publicSegments) });
  });
  return requests;
}

function openingsOf(requests) {
  const openings = requests.map(({ opening }) => opening).filter(({ length }) => length > 0);
  return [...new Map(openings.map((opening) => [opening.at(-1).id, opening])).values()];
}

/** A block stands for the chunk that it ends in, whose id covers all before it. */
function blocksOf(chunks) {
  const blocks = [];
  let end = 0;
  for (const { id, tokens } of chunks) {
    end += tokens;
    while ((blocks.length + 1) * BLOCK_TOKENS <= end) blocks.push(id);
  }
  return blocks;
}

function replay(requests, { domainOf, openings = [] }) {
  const unbounded = { capacityBlocks: 2 ** 30, idleTtlMs: Infinity, eviction: "fenced" };
  const cache = new PrefixCache({ model: "", blockTokens: 1, ...unbounded });
  const party = { id: "app", accounts: [] };
  const payer = { party, allowance: { id: "app", capBlocks: Infinity } };
  let hitBlocks = 0;
  for (const [index, chunks] of openings.entries()) {
    const opening = { id: String(index), audience: "app", tokens: blocksOf(chunks), payer };
    hitBlocks -= cache.openings.need(opening).newBlocks;
    cache.openings.pin(opening, 0, () => true);
  }
  for (const request of requests) {
    const blocks = blocksOf(request.chunks);
    const owner = { domain: domainOf(request), party };
    const lease = cache.partition(owner, ["app"]).acquire(blocks, 0);
    hitBlocks += lease.tokenCount;
    lease.extend(blocks, 0, () => true);
    lease.release(0);
  }
  const askedTokens = sum(requests.flatMap(({ chunks }) => chunks.map(({ tokens }) => tokens)));
  return {
    hitRatio: (hitBlocks * BLOCK_TOKENS) / askedTokens,
    pinnedTokens: cache.openings.counts.prefixBlocks * BLOCK_TOKENS,
  };
}

test(
  "with its openings registered, a domain for each session costs RAGPulse under 2 points",
  HEAVY,
  async (context) => {
    const requests = await ragPulse(context);
    const openings = openingsOf(requests);
    const domainOf = ({ session }) => session;
    const shared = replay(requests, { domainOf: () => "all" });
    const isolated = replay(requests, { domainOf });
    const registered = replay(requests, { domainOf, openings });
    console.table({ shared, isolated, [`${openings.length} prefixes`]: registered });
    expect(shared.hitRatio - isolated.hitRatio).toBeGreaterThan(0.15);
    expect(Math.abs(shared.hitRatio - registered.hitRatio)).toBeLessThan(0.02);
  },
);

test("so it does for 300 of its requests, on real vLLM with the plugin", {
  ...HEAVY,
  timeout: 1_200_000,
}, async (context) => {
  const requests = (await ragPulse(context)).slice(5000, 5300);
  const engine = pluginEngine("vllm", { ranks: 1, contextTokens: 8192, poolTokens: 2 ** 21 }, THIN);
  context.onTestFinished(() => engine.stop());
  const texts = new Map();
  const textOf = (chunks) =>
    chunks
      .map(({ id, tokens }) => texts.get(id) ?? texts.set(id, freshText(tokens)).get(id))
      .join("\n");
  const gateway = await gatewayForTest({
    models: { m: { ...(await engine.entry(context)), plugin: "required" } },
    policies: { pooled: { scope: "tenant" } },
    keys: [user("app"), user("pooled", { policy: "pooled" })],
  });

  async function hitsOf(name, warmupTokens = 0) {
    const replies = [];
    for (const { session, chunks } of requests) {
      const messages = under(textOf(chunks.slice(0, 3)), textOf(chunks.slice(3)));
      replies.push(await gateway.chat(name, messages, name === "app" ? { user: session } : {}));
    }
    const total = (figure) => sum(replies.map((reply) => reply[figure]));
    return (total("cached") - warmupTokens) / total("prompt");
  }

  let warmupTokens = 0;
  const openings = openingsOf(requests);
  for (const [index, opening] of openings.entries()) {
    const response = await fetch(`${gateway.url}/v1/prefixes/opening-${index}`, {
      method: "PUT",
      headers: { authorization: `Bearer ${keyOf("app")}` },
      body: JSON.stringify({
        model: "m",
        messages: [{ role: "system", content: textOf(opening) }],
      }),
    });
    expect(response.ok).toBe(true);
    warmupTokens += (await response.json()).computed_tokens;
  }
  const registered = await hitsOf("app", warmupTokens);
  const shared = await hitsOf("pooled");
  console.table({ shared, registered, prefixes: openings.length, warmupTokens });
  expect(shared).toBeGreaterThan(0.25);
  expect(Math.abs(shared - registered)).toBeLessThan(0.02);
});
