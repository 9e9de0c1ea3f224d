// Each family has its own way to say which layers are of which kind.
import { z } from "zod";
import { type DecoderConfig, MAX_LAYERS } from "./decoder-config.ts";

/** `windowed` includes chunked attention. `parallel` is full attention beside a recurrent mixer. */
export type LayerKind = "full" | "windowed" | "recurrent" | "parallel" | "stateless";

const KINDS_BY_TYPE = new Map<string, LayerKind>([
  ["full_attention", "full"],
  ["attention", "full"],
  ["indexed_attention", "full"],
  ["deepseek_sparse_attention", "full"],
  ["minimax_m3_sparse", "full"],
  ["sliding_attention", "windowed"],
  ["chunked_attention", "windowed"],
  ["linear_attention", "recurrent"],
  ["mamba", "recurrent"],
  ["conv", "recurrent"],
  ["mlp", "stateless"],
  ["moe", "stateless"],
]);

const NEMOTRON_TYPES: Record<string, string> = {
  M: "mamba",
  "*": "attention",
  "-": "mlp",
  E: "moe",
};
const FLAG = z.literal([0, 1]);
const INDEXES = z.array(z.int().nonnegative());

/** From `layer_types`, which overrides every other way. Nothing if the config has none. */
export function listedKinds(config: DecoderConfig): LayerKind[] | undefined {
  return config.layerList("layer_types", z.string())?.map((type) => kindOf(config, type));
}

/** Attention in every layer, some or all of it in a sliding window. */
export function slidingKinds(config: DecoderConfig): LayerKind[] {
  const window = config.optional("sliding_window", z.int()) ?? 0;
  const context = config.optional("max_position_embeddings", z.int()) ?? Number.POSITIVE_INFINITY;
  if (window <= 0 || window >= context) return config.eachLayer(() => "full");

  const pattern = config.optional(
    "sliding_window_pattern",
    z.union([z.int().positive(), z.string().regex(/^[LG]+$/)]),
  );
  if (typeof pattern === "number") return everyNthFull(config, pattern, "windowed");
  if (pattern !== undefined)
    return fullWhere(config, (index) => pattern[index % pattern.length] === "G", "windowed");
  const firstWindowed = config.optional("max_window_layers", z.int()) ?? 0;
  return fullWhere(config, (index) => index < firstWindowed, "windowed");
}

/** Llama 4 chunks the layers that have rotary positions. */
export function chunkedKinds(config: DecoderConfig): LayerKind[] {
  if (!config.optionalSize("attention_chunk_size")) return config.eachLayer(() => "full");
  const rotary = config.optional("no_rope_layers", z.array(FLAG));
  if (rotary?.length) return fullWhere(config, (index) => rotary[index] !== 1, "windowed");
  return everyNthFull(config, config.size("no_rope_layer_interval"), "windowed");
}

export function intervalKinds(config: DecoderConfig): LayerKind[] {
  return everyNthFull(config, config.size("full_attention_interval"), "recurrent");
}

export function jambaKinds(config: DecoderConfig): LayerKind[] {
  const period = config.size("attn_layer_period");
  const offset = config.required("attn_layer_offset", z.int().nonnegative());
  return fullWhere(config, (index) => index % period === offset, "recurrent");
}

export function kimiKinds(config: DecoderConfig): LayerKind[] {
  const numbers = config.section("linear_attn_config").required("kda_layers", INDEXES);
  // Kimi counts its layers from 1.
  return fullWhere(config, (index) => !numbers.includes(index + 1), "recurrent");
}

export function nemotronKinds(config: DecoderConfig): LayerKind[] {
  const types =
    config.optional("layers_block_type", z.array(z.string()).max(MAX_LAYERS)) ??
    Array.from(config.required("hybrid_override_pattern", z.string().max(MAX_LAYERS)));
  return types.map((type) => kindOf(config, NEMOTRON_TYPES[type] ?? type));
}

/** For a field that lists the layers with attention, where the others are recurrent. */
export function indexedKinds(config: DecoderConfig, key: string): LayerKind[] {
  const indexes = config.required(key, INDEXES);
  return fullWhere(config, (index) => indexes.includes(index), "recurrent");
}

/** For a field with a 0 or a 1 for each layer. */
export function flaggedKinds(
  config: DecoderConfig,
  key: string,
  kinds: readonly [LayerKind, LayerKind],
): LayerKind[] | undefined {
  return config.layerList(key, FLAG)?.map((flag) => kinds[flag]);
}

function everyNthFull(config: DecoderConfig, period: number, other: LayerKind): LayerKind[] {
  return fullWhere(config, (index) => (index + 1) % period === 0, other);
}

function fullWhere(
  config: DecoderConfig,
  isFull: (index: number) => boolean,
  other: LayerKind,
): LayerKind[] {
  return config.eachLayer((index) => (isFull(index) ? "full" : other));
}

function kindOf(config: DecoderConfig, type: string): LayerKind {
  const kind = KINDS_BY_TYPE.get(type);
  if (kind === undefined) throw config.refusal(`layer type ${JSON.stringify(type)} is unknown`);
  return kind;
}
