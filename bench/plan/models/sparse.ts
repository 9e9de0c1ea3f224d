// Sparse attention reads few tokens but keeps them all, with a small key for choosing among them.
import { z } from "zod";
import type { Cache } from "./cache.ts";
import type { DecoderConfig } from "./decoder-config.ts";

const FLOAT32_BYTES = 4;
const VALUES_PER_SCALE = 128;
const LATENT_VALUES_PER_SCALE = 64;
const DEFAULT_ROTARY_SIZE = 64;
/** DeepSeek-V4 indexes its lightly compressed layers, whose groups of tokens also overlap. */
const INDEXED_RATIO = 4;
const RATIOS_BY_TYPE = {
  sliding_attention: 0,
  compressed_sparse_attention: INDEXED_RATIO,
  heavily_compressed_attention: 128,
} as const;

/** The indexer of DeepSeek-V3.2 and GLM-5, in the layers that do not reuse an earlier one's choice. */
export function deepseekIndexers(config: DecoderConfig): Cache[][] {
  const types = config.layerList("indexer_types", z.enum(["full", "shared"]));
  const pattern = config.optional("index_topk_pattern", z.string().or(z.array(z.string())));
  const period = config.optionalSize("index_topk_freq") ?? 1;
  const offset = config.optional("index_skip_topk_offset", z.int()) ?? 2;
  const hasIndexer = (index: number): boolean => {
    if (types) return types[index] === "full";
    if (pattern) return pattern[index] !== "S";
    return Math.max(index - offset + 1, 0) % period === 0;
  };
  return config.eachLayer((index) => (hasIndexer(index) ? [eightBitIndexer(config, 1)] : []));
}

/** MiniMax-M3's index keys, which stay at 16 bits whatever the KV cache's precision. */
export function minimaxIndexers(config: DecoderConfig): Cache[][] {
  const sparse = config.section("sparse_attention_config");
  const flags = sparse.optional("sparse_attention_freq", z.array(z.literal([0, 1])));
  const keysOnly = sparse.optional("sparse_disable_index_value", z.array(z.literal([0, 1])));
  const types = config.layerList("layer_types", z.string());
  return config.eachLayer((index) => {
    const isSparse = types ? types[index] === "minimax_m3_sparse" : flags?.[index] === 1;
    if (!isSparse) return [];
    if (keysOnly?.[index] === 0) throw sparse.refusal("an index keeps values as well as keys");
    const size = sparse.optionalSize("sparse_index_dim") ?? config.size("index_head_dim");
    return [{ shape: `index key of ${size}`, per: "token", bytes: 2 * size, partCount: 1 }];
  });
}

/** DeepSeek-V4: a window of single tokens, and one entry for each group of earlier ones. */
export function compressedLayers(config: DecoderConfig, kvBits: number): Cache[][] {
  const size = config.size("head_dim");
  const bytes = kvBits === 8 ? packedLatentBytes(config) : (size * kvBits) / 8;
  const window: Cache = { shape: `latent ${size}`, per: "window", bytes, partCount: 1 };
  return compressionRatiosOf(config).map((ratio) => {
    if (ratio === 0) return [window];
    const shape = `latent ${size} for every ${ratio} tokens`;
    const entries: Cache = { shape, per: "token", bytes: bytes / ratio, partCount: 1 };
    const caches = [window, entries, compressorState(size, ratio)];
    if (ratio !== INDEXED_RATIO) return caches;
    const indexSize = config.size("index_head_dim");
    return [...caches, eightBitIndexer(config, ratio), compressorState(indexSize, ratio)];
  });
}

/** vLLM's 8-bit format keeps the rotary part at 16 bits, and a byte of scale for each 64 values. */
function packedLatentBytes(config: DecoderConfig): number {
  const size = config.size("head_dim");
  const rotarySize = config.optionalSize("qk_rope_head_dim") ?? DEFAULT_ROTARY_SIZE;
  return size + rotarySize + size / LATENT_VALUES_PER_SCALE;
}

function compressionRatiosOf(config: DecoderConfig): number[] {
  const ratios = config.layerList("compress_ratios", z.literal(Object.values(RATIOS_BY_TYPE)));
  if (ratios) return ratios;
  const names = Object.keys(RATIOS_BY_TYPE) as (keyof typeof RATIOS_BY_TYPE)[];
  const types = config.layerList("layer_types", z.enum(names));
  if (types === undefined) throw config.refusal("compress_ratios is missing");
  const rates = config.section("compress_rates");
  return types.map((type) => rates.optionalSize(type) ?? RATIOS_BY_TYPE[type]);
}

/** Always 8 bits a value, with a scale for each run of them. */
function eightBitIndexer(config: DecoderConfig, tokensPerKey: number): Cache {
  const size = config.size("index_head_dim");
  const keyBytes = size + Math.floor(size / VALUES_PER_SCALE) * FLOAT32_BYTES;
  const shape = `index key of ${size}`;
  return { shape, per: "token", bytes: keyBytes / tokensPerKey, partCount: 1 };
}

/** The values and scores of the tokens that are not compressed yet. */
function compressorState(size: number, ratio: number): Cache {
  const overlap = ratio === INDEXED_RATIO ? 2 : 1;
  const tokenBytes = 2 * overlap * size * FLOAT32_BYTES;
  const bytes = overlap * ratio * tokenBytes;
  return { shape: "compressor state", per: "request", bytes, partCount: 1 };
}
