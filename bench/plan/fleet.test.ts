// @module-tag slow
import fc from "fast-check";
import { expect, test } from "vitest";
import { chatLog } from "../../testing/chat-log.ts";
import { choicesOf } from "./choices.ts";
import { FleetSolver } from "./fleet.ts";
import { hardwareOf } from "./hardware.ts";
import { describedTraffic } from "./traffic/description.ts";
import { LogStudy } from "./traffic/log-study.ts";
import { loggedTraffic } from "./traffic/logged.ts";

const GIBIBYTE = 2 ** 30;
const ROUNDING = 1 + 1e-9;
const between = (min, max) => fc.integer({ min, max });

const descriptions = fc
  .record({
    sessions: between(100, 10_000_000),
    tenants: between(1, 100),
    publicTokens: between(0, 6000),
    tenantTokens: between(0, 2000),
    documents: between(1, 500),
    documentTokens: between(0, 4000),
    ownTokens: between(1, 4000),
    turns: between(1, 10),
    turnTokens: between(1, 500),
    outputTokens: between(0, 500),
    requestsPerSecond: between(1, 500),
    idleTtlSeconds: between(10, 3600),
  })
  .map((parts) => ({
    ...parts,
    contextTokens: parts.publicTokens + parts.tenantTokens + parts.documentTokens + parts.ownTokens,
  }));

const machines = fc.record({
  kvBytesPerToken: between(10_000, 400_000),
  prefillTps: between(1000, 50_000),
  decodeTps: between(200, 10_000),
  streamTps: between(10, 100),
  gpusPerReplica: fc.constantFrom(1, 2, 4, 8),
  gpuMemoryGib: between(24, 140),
  weightsGib: between(0, 10),
  hostCacheGib: fc.option(between(16, 2000), { nil: undefined }),
  headroom: fc.constantFrom(0, 0.3, 0.6),
});

/** Works the peak's needs out again from what a fleet is said to compute and hold. */
function serves(fleet, traffic, flags) {
  const usable = fleet.replicas * (1 - flags.headroom);
  const busy = (traffic.peakRequestsPerSecond * fleet.busySeconds) / traffic.requests;
  return busy <= usable * ROUNDING && fleet.neededReplicas <= fleet.replicas;
}

async function expectSmallestFleetsThatFit(traffic, flags) {
  const hardware = await hardwareOf(flags);
  const roomBytes = (flags.gpusPerReplica * flags.gpuMemoryGib - flags.weightsGib) * GIBIBYTE;
  const deployments = [
    ...traffic.designs.map((design) => ({ design })),
    ...choicesOf(traffic, { markerTokens: 23, keptShare: 0.25 }, hardware),
  ];
  for (const deployment of deployments) {
    const solver = new FleetSolver(traffic, hardware, deployment);
    const fleet = solver.smallest();
    const { replicas, cacheBytes, runningBytes, hostCacheBytes } = fleet;
    expect(cacheBytes + runningBytes).toBeLessThanOrEqual(replicas * roomBytes * ROUNDING);
    expect(cacheBytes).toBeLessThanOrEqual(
      replicas * roomBytes * (deployment.keptShare ?? 1) * ROUNDING,
    );
    expect(hostCacheBytes).toBeLessThanOrEqual(
      replicas * (flags.hostCacheGib ?? 0) * GIBIBYTE * ROUNDING,
    );
    expect(serves(fleet, traffic, flags)).toBe(true);
    if (replicas > 1) expect(serves(solver.of(replicas - 1), traffic, flags)).toBe(false);
  }
}

test("for any description, each cache fits its fleet, and one replica fewer falls short", async () => {
  const property = fc.asyncProperty(descriptions, machines, (description, flags) =>
    expectSmallestFleetsThatFit(describedTraffic(description), flags),
  );
  await fc.assert(property, { numRuns: 500 });
});

test("the same holds for any log, at its own rate or another", async () => {
  const logs = fc.record({
    seed: fc.nat(),
    requests: between(50, 400),
    users: between(1, 60),
    tenants: between(1, 4),
    publicTokens: between(16, 4000),
    turnTokens: between(16, 1000),
    gapMs: between(5, 2000),
  });
  const rates = fc.option(between(1, 300), { nil: undefined });
  const property = fc.asyncProperty(logs, machines, rates, async (log, flags, rate) => {
    const options = { requestsPerSecond: rate };
    const study = await LogStudy.of(chatLog(log), options);
    await expectSmallestFleetsThatFit(loggedTraffic(study, options), flags);
  });
  await fc.assert(property, { numRuns: 300 });
});
