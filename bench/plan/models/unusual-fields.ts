import type { DecoderConfig } from "./decoder-config.ts";
import type { Family } from "./families.ts";

/** How the names begin of fields that change what a model keeps. */
const BEGINNINGS = {
  recurrent: `mamba ssm_ linear_ lightning_ state_size hybrid_ layers_block_type attn_layer
    attn_type_list attention_hidden_size rescale_every full_attention_interval full_attn_idxs
    block_types conv_L_cache conv_kernel layer_group_size mixer_types mb_per_layer cca_ kda_
    qk_dim_factor use_short_conv`,
  sparse: "index_ indexer_ dsa_ sparse_attention_config compress_",
  differingLayers: `attention_chunk_size attention_layers attention_other_setting block_configs
    global_head_dim num_global_key_value_heads swa_ num_swa_ num_key_value_heads_per_layer`,
  sharedBetweenLayers: "num_kv_shared_layers kv_source_ kv_shar kv_reuse use_cla$",
  repeatedLayers: "total_ut_steps loop_ num_loops n_recurrent_ H_cycles zero_expert_num",
  encoders: "cross_attention is_encoder_decoder",
};

const UNUSUAL_FIELD = new RegExp(`^(${Object.values(BEGINNINGS).join(" ").replace(/\s+/g, "|")})`);

/** Refuses a config that turns on something for which its family has no rule here. */
export function refuseUnusualFields(config: DecoderConfig, family: Family): void {
  for (const [key, value] of Object.entries(config.fields)) {
    if (!value || !UNUSUAL_FIELD.test(key) || family.understands?.test(key)) continue;
    throw config.refusal(
      `${JSON.stringify(key)} marks layers of a kind unknown for this model_type`,
    );
  }
}
