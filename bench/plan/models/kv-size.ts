import { plural } from "../../../proto/report/numbers.ts";
import { isObject } from "../../rows/row.ts";
import { bytesOnGpus, type Cache } from "./cache.ts";
import { readConfigJson } from "./config-source.ts";
import { type Decoder, findDecoder } from "./find-decoder.ts";
import { kvBitsOf } from "./kv-bits.ts";
import { layerCachesOf } from "./layer-caches.ts";

interface AttentionWindow {
  readonly tokens: number;
  readonly isChunk: boolean;
  /** Their part of a token's KV, summed over a replica's GPUs. */
  bytesOnGpus(count: number): number;
}

export interface KvSize {
  /** Of one copy, with every layer keeping every token, as a prefix cache needs. */
  readonly bytesPerToken: number;
  /** With windowed and chunked layers keeping none. */
  readonly lowBytesPerToken: number;
  /** Recurrent state and the like, which each running request holds whatever its length. 0 if none. */
  readonly stateBytesPerRequest: number;
  readonly derivation: string;
  /** Whether it writes a canvas of tokens at once, by the field from which vLLM tells. */
  readonly isDiffusion?: boolean;
  /** How far back the windowed or chunked layers attend, if the config says. */
  readonly window?: AttentionWindow;
  /** Summed over a replica's GPUs under tensor parallelism, which copies latent KV and too few KV heads. */
  onGpus(count: number): { readonly bytesPerToken: number; readonly stateBytesPerRequest: number };
}

/** A model's KV size, from its Hugging Face `config.json`. What it does not understand, it refuses. */
export async function readKvSize(fileOrHubName: string, givenBits?: number): Promise<KvSize> {
  const json = await readConfigJson(fileOrHubName);
  const decoder = findDecoder(fileOrHubName, json);
  const kvBits = givenBits ?? kvBitsOf(json, decoder.config.fields);
  const layers = layerCachesOf(decoder, kvBits);
  const bytesPer = (per: Cache["per"], gpuCount: number): number =>
    layers
      .flat()
      .filter((cache) => cache.per === per)
      .reduce((sum, cache) => sum + bytesOnGpus(cache, gpuCount), 0);
  const onGpus: KvSize["onGpus"] = (count) => ({
    bytesPerToken: bytesPer("token", count) + bytesPer("window", count),
    stateBytesPerRequest: bytesPer("request", count),
  });

  const oneCopy = onGpus(1);
  if (oneCopy.bytesPerToken === 0) throw decoder.config.refusal("no layer keeps keys and values");
  const isChunk = hasChunkedLayers(decoder);
  const tokens =
    bytesPer("window", 1) &&
    decoder.config.count(isChunk ? "attention_chunk_size" : "sliding_window");
  return {
    ...oneCopy,
    lowBytesPerToken: bytesPer("token", 1),
    derivation: `${describe(layers)}; ${kvBits} bits`,
    isDiffusion: isObject(json) && json.canvas_length != null,
    window: tokens
      ? { tokens, isChunk, bytesOnGpus: (count) => bytesPer("window", count) }
      : undefined,
    onGpus,
  };
}

function hasChunkedLayers({ modelType, config: { fields } }: Decoder): boolean {
  if (modelType === "llama4_text") return Boolean(fields.attention_chunk_size);
  return Array.isArray(fields.layer_types) && fields.layer_types.includes("chunked_attention");
}

/** Such as `48 layers with Gated DeltaNet state; 16 layers with 4 KV heads of 256`. */
function describe(layers: readonly (readonly Cache[])[]): string {
  const layerCounts = new Map<string, number>();
  for (const caches of layers) {
    const labels = caches.map(({ shape, per }) =>
      per === "window" ? `${shape}, windowed` : shape,
    );
    for (const label of new Set(labels)) layerCounts.set(label, (layerCounts.get(label) ?? 0) + 1);
  }
  const parts = Array.from(
    layerCounts,
    ([label, count]) => `${plural(count, "layer")} with ${label}`,
  );
  return parts.join("; ");
}
