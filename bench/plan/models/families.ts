import type { Cache } from "./cache.ts";
import type { DecoderConfig } from "./decoder-config.ts";
import * as kinds from "./layer-kinds.ts";
import { gemmaLayer, type Layer, mimoLayer, searchedLayer, stepLayer } from "./layer-shapes.ts";
import * as recurrent from "./recurrent.ts";
import { compressedLayers, deepseekIndexers, minimaxIndexers } from "./sparse.ts";

/** How a family departs from the same attention in every layer. */
export interface Family {
  /** The fields of `unusual-fields.ts` that are accounted for here, or that change no size. */
  readonly understands?: RegExp;
  /** Each layer's kind, for a config without `layer_types`. */
  readonly kinds?: (config: DecoderConfig) => kinds.LayerKind[] | undefined;
  /** An attention layer's own config, or nothing if it keeps no KV. */
  readonly layer?: (config: DecoderConfig, layer: Layer) => DecoderConfig | undefined;
  /** What a recurrent layer holds. */
  readonly state?: (config: DecoderConfig) => Cache[];
  /** What each layer holds beside its keys and values. */
  readonly indexers?: (config: DecoderConfig) => Cache[][];
  /** All that each layer holds, for a family that the other steps do not fit. */
  readonly caches?: (config: DecoderConfig, kvBits: number) => Cache[][];
}

const FAMILIES: readonly (readonly [modelTypes: string, family: Family])[] = [
  [
    "qwen3_next qwen3_5_text qwen3_5_moe_text olmo_hybrid",
    {
      understands: /^(linear_|mamba_ssm_dtype|full_attention_interval)/,
      kinds: kinds.intervalKinds,
      state: recurrent.gatedDeltaNetState,
    },
  ],
  [
    "kimi_linear",
    { understands: /^linear_/, kinds: kinds.kimiKinds, state: recurrent.kimiDeltaState },
  ],
  [
    "nemotron_h",
    {
      understands: /^(mamba_|ssm_|hybrid_override_pattern|layers_block_type|conv_kernel)/,
      kinds: kinds.nemotronKinds,
      state: recurrent.nemotronState,
    },
  ],
  [
    "bamba granitemoehybrid",
    {
      understands: /^(mamba_|attn_layer_indices)/,
      kinds: (config) => kinds.indexedKinds(config, "attn_layer_indices"),
      state: recurrent.mamba2State,
    },
  ],
  [
    "falcon_h1",
    {
      understands: /^(mamba_|ssm_)/,
      kinds: (config) => config.eachLayer(() => "parallel"),
      state: recurrent.mamba2State,
    },
  ],
  [
    "jamba",
    { understands: /^(mamba_|attn_layer_)/, kinds: kinds.jambaKinds, state: recurrent.mambaState },
  ],
  [
    "lfm2 lfm2_moe",
    {
      understands: /^(conv_L_cache|full_attn_idxs)/,
      kinds: (config) => kinds.indexedKinds(config, "full_attn_idxs"),
      state: recurrent.shortConvolutionState,
    },
  ],
  [
    "minimax minimax_text_01 minimax_m1",
    {
      understands: /^(attn_type_list|linear_attn_(alpha|beta)_factor)/,
      kinds: (config) => kinds.flaggedKinds(config, "attn_type_list", ["recurrent", "full"]),
      state: recurrent.lightningState,
    },
  ],
  [
    "minimax_m2",
    {
      understands: /^attn_type_list/,
      kinds: (config) =>
        kinds.flaggedKinds(config, "attn_type_list", ["recurrent", "full"]) ??
        kinds.slidingKinds(config),
    },
  ],
  [
    "deepseek_v32 glm_moe_dsa",
    {
      understands: /^index(_(head_dim|n_heads|topk|skip_topk|share_for_mtp)|er_(types|rope))/,
      indexers: deepseekIndexers,
    },
  ],
  [
    "deepseek_v4",
    {
      understands: /^(index_(head_dim|n_heads|topk)|compress_(ratios|rates|rope))/,
      caches: compressedLayers,
    },
  ],
  [
    "minimax_m3 minimax_m3_text minimax_m3_vl_text",
    { understands: /^(index_|sparse_attention_config)/, indexers: minimaxIndexers },
  ],
  ["llama4_text", { understands: /^attention_chunk_size/, kinds: kinds.chunkedKinds }],
  [
    "gemma3n_text gemma4_text gemma4_unified_text",
    {
      understands: /^(num_kv_shared_layers|global_head_dim|num_global_key_value_heads)/,
      kinds: kinds.listedKinds,
      layer: gemmaLayer,
    },
  ],
  [
    "mimo_v2 mimo_v2_flash",
    {
      understands: /^(swa_|hybrid_(layer_pattern|block_size)|attention_chunk_size)/,
      kinds: (config) => kinds.flaggedKinds(config, "hybrid_layer_pattern", ["full", "windowed"]),
      layer: mimoLayer,
    },
  ],
  ["step3p5 step3p7", { understands: /^attention_other_setting/, layer: stepLayer }],
  ["nemotron-nas nemotron_nas", { understands: /^block_configs/, layer: searchedLayer }],
  [
    "longcat_flash longcat_flash_ngram",
    {
      understands: /^zero_expert_num/,
      // Each of `num_layers` has two attention layers.
      kinds: (config) =>
        config.with({ num_hidden_layers: 2 * config.size("num_layers") }).eachLayer(() => "full"),
    },
  ],
];

/** A family that is not listed is taken as ordinary, unless its config has an unusual field. */
export function familyOf(modelType: string): Family {
  return FAMILIES.find(([types]) => types.split(" ").includes(modelType))?.[1] ?? {};
}
