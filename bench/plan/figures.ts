import { type Bottleneck, type Fleet, isCacheSized } from "./fleet.ts";
import type { Hardware } from "./hardware.ts";
import { type Basis, type Traffic, weakest } from "./traffic/traffic.ts";

const SECONDS_PER_HOUR = 3600;
export const HOURS_PER_MONTH = 730;

/** Null means that an input for it is missing. */
interface FiguresWithBasis {
  readonly blockHitRatio: number;
  readonly prefillTokens: number;
  readonly prefillTokensPerRequest: number;
  /** Of prefill alone, as is its cost. */
  readonly replicaHours: number;
  readonly prefillCost: number | null;
  /** The rate at which one replica has no time left. */
  readonly saturationRequestsPerSecond: number;
  readonly replicasAtPeak: number | null;
  readonly peakCostPerHour: number | null;
  /** On the GPUs. With `runningKvBytes`, it fits the fleet. */
  readonly cacheBytes: number | null;
  readonly runningKvBytes: number | null;
}

export interface Figures extends FiguresWithBasis {
  readonly bottleneck: Bottleneck | null;
  readonly gpus: number | null;
  /** With the peak's fleet held all month. */
  readonly monthlyCost: number | null;
  /** The share of the fleet that the peak needs, headroom included. */
  readonly utilization: number | null;
  readonly hostCacheBytes: number | null;
  /** The part of `blockHitRatio` that is loaded from host memory. */
  readonly hostHitRatio: number | null;
  /** The mean over all requests. */
  readonly hostLoadMsPerRequest: number | null;
  /** The part of `monthlyCost` that pays for host memory. */
  readonly hostMonthlyCost: number | null;
}

export function figuresOf(fleet: Fleet, traffic: Traffic, hardware: Hardware): Figures {
  const { prefill, kv, host, gpusPerReplica, gpuPrice } = hardware;
  const { requests, peakRequestsPerSecond: peak } = traffic;
  const replicaHours = fleet.prefillTokens / prefill.tokensPerSecond / SECONDS_PER_HOUR;
  const gpus = peak ? fleet.replicas * gpusPerReplica : null;
  const hostCostPerHour = (host?.price ?? 0) * fleet.hostReplicas;
  const peakCostPerHour = gpuPrice && gpus ? gpuPrice * gpus + hostCostPerHour : null;
  const knowsRunning =
    traffic.outputTokensPerRequest !== undefined || isCacheSized(traffic, hardware);
  return {
    blockHitRatio: fleet.blockHitRatio,
    prefillTokens: Math.round(fleet.prefillTokens),
    prefillTokensPerRequest: fleet.prefillTokens / requests,
    replicaHours,
    prefillCost: gpuPrice ? gpuPrice * gpusPerReplica * replicaHours : null,
    saturationRequestsPerSecond: requests / fleet.busySeconds,
    replicasAtPeak: peak ? fleet.replicas : null,
    bottleneck: peak ? fleet.bottleneck : null,
    peakCostPerHour,
    cacheBytes: kv ? fleet.cacheBytes : null,
    runningKvBytes: kv && peak && knowsRunning ? fleet.runningBytes : null,
    gpus,
    monthlyCost: peakCostPerHour && HOURS_PER_MONTH * peakCostPerHour,
    utilization: peak ? fleet.neededReplicas / fleet.replicas : null,
    hostCacheBytes: host ? fleet.hostCacheBytes : null,
    hostHitRatio: host ? fleet.hostHitRatio : null,
    hostLoadMsPerRequest: host ? (1000 * fleet.hostLoadSeconds) / requests : null,
    hostMonthlyCost: host?.price && gpus ? HOURS_PER_MONTH * hostCostPerHour : null,
  };
}

export function basesOf(
  hits: Basis,
  { outputBasis }: Traffic,
  { prefill, decode }: Hardware,
): Record<keyof FiguresWithBasis, Basis> {
  const timed = weakest(hits, prefill.basis);
  return {
    blockHitRatio: hits,
    prefillTokens: hits,
    prefillTokensPerRequest: hits,
    cacheBytes: hits,
    replicaHours: timed,
    saturationRequestsPerSecond: decode ? weakest(timed, decode.basis, outputBasis) : timed,
    // These rest on a price or a headroom, which are only ever given.
    prefillCost: "assumed",
    replicasAtPeak: "assumed",
    peakCostPerHour: "assumed",
    runningKvBytes: "assumed",
  };
}
