// @module-tag slow
import { expect, test } from "vitest";
import { chatLog } from "../../testing/chat-log.ts";
import { designsNamed } from "../design.ts";
import { FleetSolver } from "./fleet.ts";
import { hardwareOf } from "./hardware.ts";
import { LogStudy } from "./traffic/log-study.ts";
import { loggedTraffic } from "./traffic/logged.ts";

const TOKENS_PER_GIB = 512;
const HOST_GIB = 128;
const SHAPE = { seed: 1, requests: 60, users: 10, tenants: 1, publicTokens: 64, turnTokens: 64 };
const [design] = designsNamed(["user+public"]);

/** One replica, whose GPU holds a small part of the log and whose host holds all of it. */
async function fleetOf({ gapMs = 1000, keptShare, hostCacheGib, ...options }) {
  const hardware = await hardwareOf({
    kvBytesPerToken: 2 ** 30 / TOKENS_PER_GIB,
    prefillTps: 10_000,
    gpusPerReplica: 1,
    gpuMemoryGib: 1,
    headroom: 0,
    hostCacheGib,
  });
  const log = chatLog({ ...SHAPE, gapMs });
  const study = await LogStudy.of(log, options, hostCacheGib && hostCacheGib * TOKENS_PER_GIB);
  return new FleetSolver(loggedTraffic(study, options), hardware, { design, keptShare }).of(1);
}

test.each([undefined, 0.5])(
  "with a kept share of %s, a tier that holds everything hits as kvcache/ does in its replay",
  async (keptShare) => {
    const alone = await fleetOf({ keptShare });
    const tiered = await fleetOf({ keptShare, hostCacheGib: HOST_GIB });
    const replayed = await fleetOf({
      keptShare,
      hostCacheGib: HOST_GIB,
      budgets: true,
      capacityBlocks: 8,
    });
    expect(tiered.blockHitRatio).toBeGreaterThan(alone.blockHitRatio + 0.2);
    expect(tiered.blockHitRatio).toBeCloseTo(replayed.blockHitRatio, 2);
    expect(replayed.hostHitRatio).toBeGreaterThan(0.2);
  },
);

test("the plugin's tier forgets a conversation that pauses too long, and a stock one does not", async () => {
  const paused = { gapMs: 100_000_000, hostCacheGib: HOST_GIB };
  expect((await fleetOf(paused)).hostHitRatio).toBeGreaterThan(0.2);
  expect((await fleetOf({ ...paused, keptShare: 0.5 })).hostHitRatio).toBe(0);
});

test("a crowded tier expires idle blocks early, and so hits no less than with a short expiry", async () => {
  const crowded = { keptShare: 0.1, hostCacheGib: 4, gapMs: 5000 };
  const shortLived = await fleetOf({ ...crowded, idleTtlSeconds: 60 });
  expect(shortLived.hostHitRatio).toBeGreaterThan(0);
  expect((await fleetOf(crowded)).hostHitRatio).toBeGreaterThanOrEqual(shortLived.hostHitRatio);
});
