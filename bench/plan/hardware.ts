import { z } from "zod";
import { SMALLEST_POSITIVE } from "../../proto/input/flags.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";
import type { Basis } from "./demand.ts";
import { type KvSize, readKvSize } from "./kv-size.ts";

const GIBIBYTE = 2 ** 30;
/** Roughly an 8B model on one data-centre GPU. */
const PLACEHOLDER_PREFILL_TPS = 10_000;
const PLACEHOLDER_STREAM_TPS = 50;

export interface HardwareFlags {
  readonly modelConfig?: string;
  readonly kvBits: number;
  readonly kvBytesPerToken?: number;
  readonly benchResult?: string;
  readonly prefillTps?: number;
  readonly decodeTps?: number;
  readonly streamTps?: number;
  readonly gpusPerReplica: number;
  readonly gpuMemoryGib?: number;
  readonly weightsGib?: number;
  readonly gpuPrice?: number;
  readonly headroom: number;
}

export interface Rate {
  readonly tokensPerSecond: number;
  readonly basis: Basis;
}

/** What one replica can do, and what it costs. */
export interface Hardware {
  readonly kv?: KvSize;
  readonly prefill: Rate;
  /** Over all of its running requests together. */
  readonly decode?: Rate;
  /** For one request, which says how long it holds memory. */
  readonly streamTps: number;
  readonly kvRoomBytes?: number;
  readonly pricePerHour?: number;
  readonly headroom: number;
  readonly assumptions: readonly string[];
}

const rate = z.number().min(SMALLEST_POSITIVE).max(Number.MAX_SAFE_INTEGER);
const benchSchema = z.object({
  schemaVersion: z.literal(1),
  worker: z.object({ prefillTps: rate, decodeTps: rate }),
});

export function hardwareOf(flags: HardwareFlags): Hardware {
  const bench = flags.benchResult === undefined ? undefined : readBench(flags.benchResult);
  const rateOf = (given: number | undefined, measured: number | undefined): Rate | undefined => {
    if (given !== undefined) return { tokensPerSecond: given, basis: "assumed" };
    return measured === undefined ? undefined : { tokensPerSecond: measured, basis: "measured" };
  };
  const prefill = rateOf(flags.prefillTps, bench?.prefillTps);
  const kv = kvOf(flags);
  const assumptions = [
    !prefill && "The prefill rate is a placeholder. Give --prefill-tps or --bench-result.",
    bench &&
      !flags.decodeTps &&
      "The bench timed one request at a time. An engine that batches decodes far more in all: give --decode-tps.",
    flags.gpuMemoryGib &&
      flags.weightsGib === undefined &&
      "All GPU memory is counted as room for KV. Give --weights-gib.",
  ];
  return {
    kv,
    prefill: prefill ?? { tokensPerSecond: PLACEHOLDER_PREFILL_TPS, basis: "assumed" },
    decode: rateOf(flags.decodeTps, bench?.decodeTps),
    streamTps: flags.streamTps ?? bench?.decodeTps ?? PLACEHOLDER_STREAM_TPS,
    kvRoomBytes: kvRoomOf(flags, kv),
    pricePerHour: flags.gpuPrice && flags.gpuPrice * flags.gpusPerReplica,
    headroom: flags.headroom,
    assumptions: assumptions.filter((text) => typeof text === "string"),
  };
}

function kvOf({ modelConfig, kvBits, kvBytesPerToken: bytes }: HardwareFlags): KvSize | undefined {
  if (bytes !== undefined)
    return { bytesPerToken: bytes, lowBytesPerToken: bytes, derivation: "as given" };
  return modelConfig === undefined ? undefined : readKvSize(modelConfig, kvBits);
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

function readBench(path: string): z.output<typeof benchSchema>["worker"] {
  const result = benchSchema.safeParse(readJsonFile(path));
  if (!result.success)
    throw new InputError(`${path}: expected the JSON of kvfence bench worker or bench designs`);
  return result.data.worker;
}
