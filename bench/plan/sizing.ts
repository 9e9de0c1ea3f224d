import { AUTO_SLACK_MS, DEFAULT_HEADROOM } from "../../proto/config/padding.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { formatBytes } from "../report/numbers.ts";
import { type Basis, type CurvePoint, type Demand, type DesignDemand, weakest } from "./demand.ts";
import type { Hardware } from "./hardware.ts";

const SECONDS_PER_HOUR = 3600;

export type Bottleneck = "prefill" | "decode" | "memory";

/** Null means that an input for it is missing. */
export interface Figures {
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
  readonly cacheBytes: number | null;
  readonly runningKvBytes: number | null;
}

export interface DesignPlan extends Figures {
  readonly name: string;
  readonly bottleneck: Bottleneck | null;
  readonly basis: Record<keyof Figures, Basis>;
  readonly curve: readonly CurvePoint[];
}

/** The `--json` output. */
export interface Plan {
  readonly schemaVersion: 1;
  readonly workload: string;
  readonly kvBytesPerToken: number | null;
  /** With windowed layers left out. */
  readonly kvBytesPerTokenLow: number | null;
  readonly blockTokens: number;
  readonly peakRequestsPerSecond: number | null;
  /** What `replicasAtPeak` and the saturation rate take into account. */
  readonly sizedFor: readonly Bottleneck[];
  /** What `auto` padding adds to the mean first token, over `shared`. */
  readonly paddingAddedMs: number;
  readonly paddingBasis: Basis;
  readonly designs: readonly DesignPlan[];
  readonly assumptions: readonly string[];
}

export function sizePlan(demand: Demand, hardware: Hardware): Plan {
  const { kv, prefill } = hardware;
  const hasOutput = demand.outputTokensPerRequest !== undefined;
  const sizedFor: Bottleneck[] = ["prefill"];
  if (hasOutput && hardware.decode) sizedFor.push("decode");
  if (hasOutput && hardware.kvRoomBytes && demand.peakRequestsPerSecond) sizedFor.push("memory");

  const shared = demand.designs.find(({ design }) => design.name === "shared");
  const msOf = (tokens: number): number =>
    (1000 * tokens) / demand.requests / prefill.tokensPerSecond;
  return {
    schemaVersion: 1,
    workload: demand.description,
    kvBytesPerToken: kv?.bytesPerToken ?? null,
    kvBytesPerTokenLow: kv?.lowBytesPerToken ?? null,
    blockTokens: demand.blockTokens,
    peakRequestsPerSecond: demand.peakRequestsPerSecond ?? null,
    sizedFor,
    paddingAddedMs:
      DEFAULT_HEADROOM * msOf(demand.promptTokens) +
      AUTO_SLACK_MS -
      msOf(shared?.prefillTokens ?? 0),
    paddingBasis: weakest(shared?.basis ?? "assumed", prefill.basis),
    designs: demand.designs.map((design) => sizeDesign(design, demand, hardware)),
    assumptions: [...demand.assumptions, ...hardware.assumptions],
  };
}

function sizeDesign(own: DesignDemand, demand: Demand, hardware: Hardware): DesignPlan {
  const { prefill, decode, kv, pricePerHour } = hardware;
  const { requests, outputTokensPerRequest: outputTokens, peakRequestsPerSecond: peak } = demand;
  const prefillSeconds = own.prefillTokens / requests / prefill.tokensPerSecond;
  const decodeSeconds = decode && outputTokens ? outputTokens / decode.tokensPerSecond : 0;
  const replicaHours = (requests * prefillSeconds) / SECONDS_PER_HOUR;

  const memory = runningMemory(own, demand, hardware, prefillSeconds);
  // Prefill and decoding take turns on the same GPUs, so their times add up.
  const forTime = (peak ?? 0) * (prefillSeconds + decodeSeconds);
  const forMemory = memory?.replicas ?? 0;
  const replicasAtPeak = peak
    ? Math.max(1, Math.ceil(Math.max(forTime, forMemory) / (1 - hardware.headroom)))
    : null;
  const slower = decodeSeconds > prefillSeconds ? "decode" : "prefill";

  const timed = weakest(own.basis, prefill.basis);
  const saturated = decode ? weakest(timed, decode.basis, demand.outputBasis) : timed;
  return {
    name: own.design.name,
    blockHitRatio: own.blockHitRatio,
    prefillTokens: Math.round(own.prefillTokens),
    prefillTokensPerRequest: own.prefillTokens / requests,
    replicaHours,
    prefillCost: pricePerHour ? pricePerHour * replicaHours : null,
    saturationRequestsPerSecond: 1 / (prefillSeconds + decodeSeconds),
    replicasAtPeak,
    bottleneck: peak ? (forMemory > forTime ? "memory" : slower) : null,
    peakCostPerHour: pricePerHour && replicasAtPeak ? pricePerHour * replicasAtPeak : null,
    cacheBytes: kv ? own.cachedTokens * kv.bytesPerToken : null,
    runningKvBytes: memory?.bytes ?? null,
    basis: {
      blockHitRatio: own.basis,
      prefillTokens: own.basis,
      prefillTokensPerRequest: own.basis,
      cacheBytes: own.basis,
      replicaHours: timed,
      saturationRequestsPerSecond: saturated,
      // These rest on a price, a headroom or a stream's speed, which are only ever given.
      prefillCost: "assumed",
      replicasAtPeak: "assumed",
      peakCostPerHour: "assumed",
      runningKvBytes: "assumed",
    },
    curve: own.curve,
  };
}

/** By Little's law. Each running request holds its prompt and reply, less the prefix that all share. */
function runningMemory(
  own: DesignDemand,
  demand: Demand,
  { kv, kvRoomBytes, streamTps }: Hardware,
  prefillSeconds: number,
): { bytes: number; replicas: number } | undefined {
  const { outputTokensPerRequest: outputTokens, peakRequestsPerSecond: peak } = demand;
  if (!kv || outputTokens === undefined) return undefined;
  const requestBytes = (demand.promptTokens / demand.requests + outputTokens) * kv.bytesPerToken;
  if (kvRoomBytes !== undefined && requestBytes > kvRoomBytes) {
    throw new InputError(
      `one request needs ${formatBytes(requestBytes)} of KV, and a replica has ${formatBytes(kvRoomBytes)}; raise --gpus-per-replica`,
    );
  }
  if (!peak) return undefined;
  const sharedBytes = own.sharedTokens * kv.bytesPerToken;
  const privateBytes =
    peak * (prefillSeconds + outputTokens / streamTps) * (requestBytes - sharedBytes);
  return {
    bytes: privateBytes + sharedBytes,
    replicas: kvRoomBytes ? privateBytes / (kvRoomBytes - sharedBytes) : 0,
  };
}
