import { isJsonObject } from "../../../proto/support/json.ts";
import { DecoderConfig, type Fields } from "./decoder-config.ts";
import { defaultsOf } from "./defaults.ts";

/** Where multimodal models keep their decoder's config. */
const WRAPPER_KEYS = ["thinker_config", "text_config", "llm_config", "language_config"];

/** The decoder that a wrapper builds when the inner config names none. */
const WRAPPED_TYPES = new Map([
  ["gemma3", "gemma3_text"],
  ["gemma3n", "gemma3n_text"],
  ["gemma4", "gemma4_text"],
  ["llama4", "llama4_text"],
  ["llava", "llama"],
  ["llava_next", "llama"],
  ["minimax_m3_vl", "minimax_m3_vl_text"],
  ["mistral3", "mistral"],
  ["paligemma", "gemma"],
  ["qwen3_5", "qwen3_5_text"],
  ["qwen3_5_moe", "qwen3_5_moe_text"],
  ["qwen3_vl", "qwen3_vl_text"],
]);

/** What some families call the same things. */
const OTHER_NAMES: Record<string, readonly string[]> = {
  num_hidden_layers: ["n_layer", "n_layers", "num_layers"],
  num_attention_heads: ["n_head", "n_heads", "num_heads", "attention_heads"],
  num_key_value_heads: [
    "num_kv_heads",
    "n_head_kv",
    "n_kv_heads",
    "multi_query_group_num",
    "num_attention_groups",
    "num_query_groups",
  ],
  hidden_size: ["n_embd", "n_embed", "d_model", "dim"],
  head_dim: ["kv_channels", "attention_head_dim", "dim_head"],
};

export interface Decoder {
  readonly modelType: string;
  /** Under the usual names, with the family's defaults filled in. */
  readonly config: DecoderConfig;
}

/** The text decoder in a `config.json`. */
export function findDecoder(source: string, json: unknown): Decoder {
  let fields: Fields = isJsonObject(json) ? json : {};
  let modelType = modelTypeOf(fields) ?? "";
  for (const key of WRAPPER_KEYS) {
    const inner = fields[key];
    // An encoder-decoder's own config is kept, to be refused.
    if (!isJsonObject(inner) || fields.is_encoder_decoder) continue;
    fields = inner;
    modelType = modelTypeOf(inner) ?? modelType;
  }
  modelType = WRAPPED_TYPES.get(modelType) ?? modelType;
  const named = underUsualNames(fields, defaultsOf(modelType, fields !== json));
  return { modelType, config: new DecoderConfig(source, named) };
}

function modelTypeOf({ model_type: type }: Fields): string | undefined {
  return typeof type === "string" && type !== "" ? type : undefined;
}

function underUsualNames(fields: Fields, defaults: Fields): Fields {
  const stated = { ...fields };
  // MPT and DBRX keep these apart.
  const attention = isJsonObject(fields.attn_config) ? fields.attn_config : {};
  stated.num_kv_heads ??= attention.attn_type === "multiquery_attention" ? 1 : attention.kv_n_heads;
  for (const [key, others] of Object.entries(OTHER_NAMES)) {
    const other = others.find((name) => stated[name] != null);
    if (other !== undefined) stated[key] ??= stated[other];
  }

  const named = { ...defaults, ...stated };
  // Falcon's older models list a KV head count that they do not use.
  if (named.multi_query === true && named.new_decoder_architecture !== true)
    named.num_key_value_heads = 1;
  return named;
}
