import { MAX_LANES } from "../../proto/worker/settings.ts";
import { type Deployment, type Fleet, FleetSolver } from "./fleet.ts";
import { type Hardware, partOfReplica } from "./hardware.ts";
import type { Traffic } from "./traffic/traffic.ts";

/** What `kvfence bench lanes` finds left of a replica's throughput, with full batches in every lane. */
export const LANE_EFFICIENCY = { lanes: 0.75, pacedLanes: 0.7 };

/** The fleet of one tenant, or of each of `count` that are alike. */
interface Part {
  readonly count: number;
  readonly promptShare: number;
  readonly fleet: Fleet;
}

/** 0 where there is one tenant, or more than a worker has lanes for. */
export function laneCountOf(traffic: Traffic): number {
  const tenantCount = traffic.tenants().reduce((sum, { count }) => sum + count, 0);
  return tenantCount <= MAX_LANES ? tenantCount : 0;
}

export function dedicatedFleet(
  traffic: Traffic,
  hardware: Hardware,
  deployment: Deployment,
): Fleet {
  return sumOf(partsOf(traffic, hardware, deployment, (solver) => solver.smallest()));
}

/** Every lane has the same part of each replica, so the busiest tenant sizes the fleet for all. */
export function fleetWithLanes(
  traffic: Traffic,
  hardware: Hardware,
  deployment: Deployment,
  efficiency: number,
): Fleet {
  const lane = partOfReplica(hardware, laneCountOf(traffic), efficiency);
  const smallest = partsOf(traffic, lane, deployment, (solver) => solver.smallest());
  const replicas = Math.max(...smallest.map(({ fleet }) => fleet.replicas));
  const parts = partsOf(traffic, lane, deployment, (solver) => solver.of(replicas));
  const total = sumOf(parts);
  const neededReplicas = Math.max(...parts.map(({ fleet }) => fleet.neededReplicas));
  const mostSeconds = Math.max(...parts.map(({ fleet }) => fleet.busySeconds));
  return { ...total, replicas, neededReplicas, busySeconds: mostSeconds };
}

function partsOf(
  traffic: Traffic,
  hardware: Hardware,
  deployment: Deployment,
  solve: (solver: FleetSolver) => Fleet,
): Part[] {
  return traffic.tenants().map(({ demand, count }) => ({
    count,
    promptShare: demand.promptTokens / (traffic.promptTokens || 1),
    fleet: solve(new FleetSolver(demand, hardware, deployment)),
  }));
}

function sumOf(parts: readonly Part[]): Fleet {
  const total = (figure: Exclude<keyof Fleet, "bottleneck">): number =>
    parts.reduce((sum, { count, fleet }) => sum + count * fleet[figure], 0);
  const mean = (ratio: "blockHitRatio" | "hostHitRatio"): number =>
    parts.reduce(
      (sum, { count, promptShare, fleet }) => sum + count * promptShare * fleet[ratio],
      0,
    );
  const busiest = parts.reduce((most, part) => (part.promptShare > most.promptShare ? part : most));
  return {
    replicas: total("replicas"),
    neededReplicas: total("neededReplicas"),
    bottleneck: busiest.fleet.bottleneck,
    blockHitRatio: mean("blockHitRatio"),
    prefillTokens: total("prefillTokens"),
    busySeconds: total("busySeconds"),
    cacheBytes: total("cacheBytes"),
    hostCacheBytes: total("hostCacheBytes"),
    hostHitRatio: mean("hostHitRatio"),
    hostLoadSeconds: total("hostLoadSeconds"),
    hostReplicas: total("hostReplicas"),
    runningBytes: total("runningBytes"),
  };
}
