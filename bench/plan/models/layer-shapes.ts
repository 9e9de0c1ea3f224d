// Families whose layers differ in shape. Each function gives one layer's own config, or nothing if
// that layer keeps no KV.
import { z } from "zod";
import { type DecoderConfig, FIELDS } from "./decoder-config.ts";
import type { LayerKind } from "./layer-kinds.ts";

export interface Layer {
  readonly index: number;
  readonly kind: LayerKind;
}

/** Gemma 3n and 4. Their last layers may read an earlier layer's cache. */
export function gemmaLayer(config: DecoderConfig, layer: Layer): DecoderConfig | undefined {
  if (layer.index >= config.layerCount - config.count("num_kv_shared_layers")) return undefined;
  if (layer.kind !== "full" || config.fields.per_layer_config) return config;
  const hasOwnHeads = config.fields.attention_k_eq_v === true;
  return config.with({
    head_dim: config.optionalSize("global_head_dim"),
    num_key_value_heads: hasOwnHeads
      ? config.optionalSize("num_global_key_value_heads")
      : undefined,
  });
}

export function mimoLayer(config: DecoderConfig, { kind }: Layer): DecoderConfig {
  if (kind !== "windowed") return config;
  return config.with({
    // Transformers saves no such field, and doubles the heads.
    num_key_value_heads:
      config.optionalSize("swa_num_key_value_heads") ?? 2 * config.size("num_key_value_heads"),
    head_dim: config.optionalSize("swa_head_dim"),
    v_head_dim: config.optionalSize("swa_v_head_dim"),
  });
}

export function stepLayer(config: DecoderConfig, { kind }: Layer): DecoderConfig {
  if (kind !== "windowed") return config;
  const other = config.section("attention_other_setting");
  return config.with({
    num_key_value_heads: other.optionalSize("num_attention_groups"),
    head_dim: other.optionalSize("head_dim"),
  });
}

/** Llama-Nemotron, in which a search has removed or narrowed each layer's attention. */
export function searchedLayer(config: DecoderConfig, { index }: Layer): DecoderConfig | undefined {
  const blocks = config.required("block_configs", z.custom<unknown[]>(Array.isArray));
  const key = `block_configs[${index}]`;
  const attention = config
    .with({ [key]: blocks[index] })
    .section(key)
    .section("attention");
  if (attention.fields.no_op || attention.fields.replace_with_linear) return undefined;
  const heads = config.size("num_attention_heads") / attention.size("n_heads_in_group");
  return config.with({ num_key_value_heads: heads });
}

/** Applies `per_layer_config`, in which transformers saves how any family's layers differ. */
export function withOverrides(config: DecoderConfig, { index }: Layer): DecoderConfig {
  const overrides = config.optional(
    "per_layer_config",
    z.record(z.string().regex(/^\d+$/), FIELDS),
  );
  const own = Object.entries(overrides ?? {}).find(([key]) => Number(key) === index);
  return own ? config.with(own[1]) : config;
}
