// @module-tag slow
import { expect, test } from "vitest";
import { PrefixCache } from "../../../kvcache/prefix-cache.ts";
import { chatLog } from "../../../testing/chat-log.ts";
import { designsNamed } from "../../design.ts";
import { inBlocks } from "./budget-replay.ts";
import { sampleLog } from "./log-sample.ts";
import { LogStudy } from "./log-study.ts";

const SHAPE = { seed: 1, publicTokens: 320, turnTokens: 64, gapMs: 100 };
const expectNear = (value, wanted, gap) =>
  expect.soft(Math.abs(value - wanted), `${value} beside ${wanted}`).toBeLessThanOrEqual(gap);

/** The worker's own cache, block by block. */
function replayedRatio(log, { scope, hasPublicPartition }, capacityTokens) {
  const cache = new PrefixCache({
    model: "",
    blockTokens: 1,
    capacityBlocks: capacityTokens / log.blockTokens,
    idleTtlMs: Number.POSITIVE_INFINITY,
    eviction: "lru",
  });
  const party = { id: "everyone", accounts: [] };
  let hitBlocks = 0;
  for (const row of log.rows) {
    const { atMs, blocks, publicBlocks, partition, identity } = inBlocks(row, log.blockTokens);
    const opening = { id: partition, audience: partition, tokens: blocks.slice(0, publicBlocks) };
    const owner = { domain: identity[scope] ?? scope, party };
    const lease = cache.partition(owner, [partition]).acquire(blocks, atMs);
    hitBlocks += lease.tokenCount;
    if (hasPublicPartition) cache.openings.pin(opening, atMs, () => true);
    lease.extend(blocks, atMs, () => true);
    lease.release(atMs);
  }
  return (hitBlocks * log.blockTokens) / log.promptTokens;
}

test.each(designsNamed(["shared", "tenant", "user", "user+public"]))(
  "$name hits as the worker's own cache does, at every size",
  async (design) => {
    const log = chatLog({ ...SHAPE, requests: 600, users: 60, tenants: 5 });
    const model = (await LogStudy.of(log, {})).modelOf(design);
    const ratios = [2048, 8192, 32_768, 2 ** 20].map((capacityTokens) => {
      const { blockHitRatio } = model.inLru({ count: 1, capacityTokens });
      // The plan evicts a segment whole, and the cache a block at a time.
      expectNear(blockHitRatio, replayedRatio(log, design, capacityTokens), 0.02);
      return blockHitRatio;
    });
    expect(ratios.at(-1)).toBeGreaterThan(ratios[0] + 0.1);
  },
);

test("a tenth of the prefixes gives nearly the same hit ratios as all of them", async () => {
  const log = chatLog({ ...SHAPE, requests: 100_000, users: 20_000, tenants: 20 });
  const designs = designsNamed(["shared", "user", "user+public"]);
  const [whole, sampled] = await Promise.all(
    [1, 10].map(async (part) => {
      const sample = await sampleLog(log, designs, log.segmentCount / part);
      return new LogStudy(log, sample, {});
    }),
  );
  expect(sampled.sample.rate).toBeCloseTo(0.1);
  for (const design of designs) {
    for (const caches of [
      { count: 1, capacityTokens: 1_000_000 },
      { count: 8, capacityTokens: 500_000 },
    ]) {
      const [exact, estimate] = [whole, sampled].map((study) =>
        study.modelOf(design).inLru(caches),
      );
      expectNear(estimate.blockHitRatio, exact.blockHitRatio, 0.02);
    }
  }
});
