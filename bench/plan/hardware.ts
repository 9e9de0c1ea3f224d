import { z } from "zod";
import { SMALLEST_POSITIVE } from "../../proto/input/flags.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";
import { type KvSize, readKvSize } from "./models/kv-size.ts";
import type { Basis } from "./traffic/traffic.ts";

export const ENGINES = ["vllm", "sglang", "llamacpp", "openai"] as const;
export type Engine = (typeof ENGINES)[number];

const GIBIBYTE = 2 ** 30;
/** Roughly an 8B model on one data-centre GPU. */
const PLACEHOLDER_PREFILL_TPS = 10_000;
const PLACEHOLDER_STREAM_TPS = 50;
/** Somewhat under what 16 lanes of PCIe 4 carry. */
const PLACEHOLDER_HOST_GIB_PER_SECOND = 20;

export interface HardwareFlags {
  readonly engine: Engine;
  readonly modelConfig?: string;
  readonly kvBits?: number;
  readonly kvBytesPerToken?: number;
  readonly benchResult?: string;
  readonly prefillTps?: number;
  readonly decodeTps?: number;
  readonly streamTps?: number;
  readonly gpusPerReplica: number;
  readonly gpuMemoryGib?: number;
  readonly weightsGib?: number;
  readonly hostCacheGib?: number;
  readonly hostGibPerSecond?: number;
  readonly hostGibPrice?: number;
  readonly gpuPrice?: number;
  readonly headroom: number;
}

export interface Rate {
  readonly tokensPerSecond: number;
  readonly basis: Basis;
  readonly isPlaceholder?: boolean;
}

/** One replica's second cache. */
export interface HostCache {
  readonly bytes: number;
  readonly bytesPerSecond: number;
  /** For all of it for an hour. */
  readonly price: number;
}

/** What one replica can do, and what it costs. */
export interface Hardware {
  readonly engine: Engine;
  readonly kv?: KvSize;
  readonly kvOnReplica?: ReturnType<KvSize["onGpus"]>;
  readonly prefill: Rate;
  /** Over all of its running requests together. */
  readonly decode?: Rate;
  /** For one request, which says how long it holds memory. */
  readonly stream: Rate;
  readonly gpusPerReplica: number;
  readonly kvRoomBytes?: number;
  readonly host?: HostCache;
  /** For one GPU for an hour. */
  readonly gpuPrice?: number;
  readonly headroom: number;
  /** Missing inputs that could change the whole plan. */
  readonly warnings: readonly string[];
}

const rate = z.number().min(SMALLEST_POSITIVE).max(Number.MAX_SAFE_INTEGER);
const benchSchema = z.object({
  schemaVersion: z.literal(1),
  worker: z.object({ prefillTps: rate, decodeTps: rate, streamTps: rate.optional() }),
});

export async function hardwareOf(flags: HardwareFlags): Promise<Hardware> {
  const { engine, gpusPerReplica, gpuPrice, headroom } = flags;
  const bench = flags.benchResult === undefined ? undefined : readBench(flags.benchResult);
  const prefill = rateOf(flags.prefillTps, bench?.prefillTps);
  const stream = rateOf(flags.streamTps, bench?.streamTps ?? bench?.decodeTps);
  const kv = await kvOf(flags);
  const warnings = [
    !prefill &&
      "The prefill rate is a placeholder. Give --prefill-tps, or --bench-result from kvfence bench rates.",
    bench &&
      !(bench.streamTps ?? flags.decodeTps) &&
      "The bench timed one request at a time. An engine that batches decodes far more in all: run kvfence bench rates.",
    flags.gpuMemoryGib &&
      flags.weightsGib === undefined &&
      "All GPU memory is counted as room for KV. Give --weights-gib.",
  ];
  return {
    engine,
    kv,
    kvOnReplica: kv?.onGpus(gpusPerReplica),
    prefill: prefill ?? placeholder(PLACEHOLDER_PREFILL_TPS),
    decode: rateOf(flags.decodeTps, bench?.decodeTps),
    stream: stream ?? placeholder(PLACEHOLDER_STREAM_TPS),
    gpusPerReplica,
    kvRoomBytes: kvRoomOf(flags, kv),
    host: hostOf(flags),
    gpuPrice,
    headroom,
    warnings: warnings.filter((text) => typeof text === "string"),
  };
}

function rateOf(given: number | undefined, measured: number | undefined): Rate | undefined {
  if (given !== undefined) return { tokensPerSecond: given, basis: "assumed" };
  return measured === undefined ? undefined : { tokensPerSecond: measured, basis: "measured" };
}

function placeholder(tokensPerSecond: number): Rate {
  return { tokensPerSecond, basis: "assumed", isPlaceholder: true };
}

async function kvOf(flags: HardwareFlags): Promise<KvSize | undefined> {
  const { modelConfig, kvBits, kvBytesPerToken: bytesPerToken } = flags;
  if (modelConfig !== undefined) return readKvSize(modelConfig, kvBits);
  if (bytesPerToken === undefined) return undefined;
  const size = { bytesPerToken, stateBytesPerRequest: 0 };
  return { ...size, lowBytesPerToken: bytesPerToken, derivation: "as given", onGpus: () => size };
}

function kvRoomOf(
  { gpuMemoryGib, gpusPerReplica, weightsGib }: HardwareFlags,
  kv: KvSize | undefined,
): number | undefined {
  if (gpuMemoryGib === undefined) {
    if (weightsGib === undefined) return undefined;
    throw new InputError("--weights-gib needs --gpu-memory-gib");
  }
  if (kv === undefined)
    throw new InputError("--gpu-memory-gib needs --model-config or --kv-bytes-per-token");
  const roomGib = gpuMemoryGib * gpusPerReplica - (weightsGib ?? 0);
  if (roomGib <= 0) throw new InputError("--weights-gib leaves no GPU memory for KV");
  return roomGib * GIBIBYTE;
}

function hostOf(flags: HardwareFlags): Hardware["host"] {
  const { hostCacheGib, hostGibPrice, hostGibPerSecond = PLACEHOLDER_HOST_GIB_PER_SECOND } = flags;
  if (hostCacheGib === undefined) {
    if ((flags.hostGibPerSecond ?? hostGibPrice) === undefined) return undefined;
    throw new InputError("--host-gib-per-second and --host-gib-price need --host-cache-gib");
  }
  if (flags.gpuMemoryGib === undefined)
    throw new InputError("--host-cache-gib needs --gpu-memory-gib");
  if (hostGibPrice !== undefined && flags.gpuPrice === undefined)
    throw new InputError("--host-gib-price needs --gpu-price");
  return {
    bytes: hostCacheGib * GIBIBYTE,
    bytesPerSecond: hostGibPerSecond * flags.gpusPerReplica * GIBIBYTE,
    price: hostCacheGib * (hostGibPrice ?? 0),
  };
}

function readBench(path: string): z.output<typeof benchSchema>["worker"] {
  const result = benchSchema.safeParse(readJsonFile(path));
  if (result.success) return result.data.worker;
  const field = result.error.issues[0]?.path.join(".");
  const fault = field ? `; ${field} is missing or invalid` : "";
  throw new InputError(
    `${path}: expected the JSON of kvfence bench rates, bench worker or bench designs${fault}`,
  );
}

/**
 * The KV of one request on a replica, running or cached. Of a sliding window, vLLM keeps only what
 * the next turn needs. The plugin does the same for chunked attention, on the GPUs.
 */
export function requestBytesOf(hardware: Hardware, tokens: number, isInKeptShare = false): number {
  const { engine, kv, kvOnReplica, gpusPerReplica } = hardware;
  const { bytesPerToken = 0, stateBytesPerRequest = 0 } = kvOnReplica ?? {};
  const wholeBytes = tokens * bytesPerToken + stateBytesPerRequest;
  const window = kv?.window;
  if (engine !== "vllm" || !window || (window.isChunk && !isInKeptShare)) return wholeBytes;
  return wholeBytes - Math.max(0, tokens - window.tokens) * window.bytesOnGpus(gpusPerReplica);
}

/** One of `count` equal parts, at `efficiency` of its rates. It has no cache in host memory. */
export function partOfReplica(hardware: Hardware, count: number, efficiency: number): Hardware {
  const slowed = (rate: Rate): Rate => ({
    ...rate,
    tokensPerSecond: (rate.tokensPerSecond * efficiency) / count,
  });
  const { prefill, decode, stream, kvRoomBytes } = hardware;
  return {
    ...hardware,
    prefill: slowed(prefill),
    decode: decode && slowed(decode),
    stream: slowed(stream),
    kvRoomBytes: kvRoomBytes && kvRoomBytes / count,
    host: undefined,
  };
}
