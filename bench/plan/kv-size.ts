import { z } from "zod";
import { checked } from "../../proto/input/checked.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";

export interface KvSize {
  /** With every layer keeping every token, as a prefix cache needs. */
  readonly bytesPerToken: number;
  /** With windowed layers keeping none, as in a long running request. */
  readonly lowBytesPerToken: number;
  readonly derivation: string;
}

const size = z.int().positive().nullish();

const configSchema = z.looseObject({
  model_type: z.string().optional(),
  num_hidden_layers: size,
  num_attention_heads: size,
  num_key_value_heads: size,
  hidden_size: size,
  head_dim: size,
  v_head_dim: size,
  kv_lora_rank: size,
  qk_rope_head_dim: z.int().nonnegative().nullish(),
  layer_types: z.array(z.string()).nullish(),
  sliding_window: z.int().nullish(),
  use_sliding_window: z.boolean().nullish(),
  sliding_window_pattern: size,
  max_window_layers: z.int().nullish(),
  max_position_embeddings: size,
});

type ModelConfig = z.output<typeof configSchema>;

/** What older families call the same things. */
const OTHER_NAMES: Record<string, readonly string[]> = {
  num_hidden_layers: ["n_layer", "n_layers", "num_layers"],
  num_attention_heads: ["n_head", "n_heads", "num_heads"],
  num_key_value_heads: ["num_kv_heads", "n_head_kv", "n_kv_heads", "multi_query_group_num"],
  hidden_size: ["n_embd", "d_model", "dim"],
  head_dim: ["kv_channels", "attention_head_dim"],
};

/** In these families every so many layers is a full one, also where the config does not say so. */
const FULL_LAYER_PERIODS = new Map([
  ["gemma2", 2],
  ["gemma3_text", 6],
]);

/** Keys that mark recurrent, sparse, chunked, shared or cross attention, or layers that differ. */
const UNKNOWN_ATTENTION =
  /^(mamba|ssm_|linear_|index_|cross_attention|attn_layer|state_size|hybrid_|layers_block_type|attention_chunk_size|attention_layers|attn_type_list|attention_hidden_size|rescale_every|full_attention_interval|full_attn_idxs|num_kv_shared_layers|is_encoder_decoder|block_configs|block_types|global_head_dim|swa_)/;

/** KV bytes per token from a Hugging Face `config.json`. What it does not understand, it refuses. */
export function readKvSize(path: string, bits: number): KvSize {
  const config = readConfig(path);
  const need = (key: keyof typeof OTHER_NAMES): number => {
    const value = config[key];
    if (typeof value !== "number")
      throw new InputError(`${path}: ${key} is missing; is this a decoder's config.json?`);
    return value;
  };
  const layers = need("num_hidden_layers");
  const { values, shape } = valuesPerLayer(config, need);
  const windowed = windowedLayers(path, config, layers);
  const layerBytes = (values * bits) / 8;
  return {
    bytesPerToken: layers * layerBytes,
    lowBytesPerToken: (layers - windowed) * layerBytes,
    derivation: `${layers} layers${windowed > 0 ? ` (${windowed} windowed)` : ""}, ${shape}, ${bits} bits`,
  };
}

function readConfig(path: string): ModelConfig {
  const object = z.looseObject({}).catch({});
  const file = object.parse(readJsonFile(path));
  // A multimodal model keeps its decoder's config inside its own.
  const fields = object.parse(file.text_config ?? file.llm_config ?? file);
  const unknown = Object.keys(fields).find((key) => UNKNOWN_ATTENTION.test(key) && fields[key]);
  if (unknown !== undefined) throw refusal(path, unknown);
  // MPT and DBRX keep these apart.
  const attention = object.parse(fields.attn_config);
  fields.num_key_value_heads ??=
    attention.attn_type === "multiquery_attention" ? 1 : attention.kv_n_heads;

  // Falcon's older models list a KV head count that they do not use.
  if (fields.multi_query === true && fields.new_decoder_architecture !== true)
    fields.num_key_value_heads = 1;
  for (const [key, others] of Object.entries(OTHER_NAMES)) {
    fields[key] ??= others.map((other) => fields[other]).find((value) => value != null);
  }
  return checked(configSchema, fields, path);
}

function valuesPerLayer(
  config: ModelConfig,
  need: (key: string) => number,
): { values: number; shape: string } {
  if (config.kv_lora_rank) {
    const rotary = need("qk_rope_head_dim");
    return {
      values: config.kv_lora_rank + rotary,
      shape: `latent ${config.kv_lora_rank} + ${rotary}`,
    };
  }
  const kvHeads = config.num_key_value_heads ?? need("num_attention_heads");
  const headSize = config.head_dim ?? need("hidden_size") / need("num_attention_heads");
  return {
    values: kvHeads * (headSize + (config.v_head_dim ?? headSize)),
    shape: `${kvHeads} KV heads of ${headSize}`,
  };
}

function windowedLayers(path: string, config: ModelConfig, layers: number): number {
  const { layer_types: types, sliding_window: window } = config;
  const other = types?.find((type) => type !== "full_attention" && type !== "sliding_attention");
  if (other !== undefined) throw refusal(path, `layer type ${other}`);
  if (config.use_sliding_window === false) return 0;
  if (types) return types.filter((type) => type === "sliding_attention").length;
  if (
    !window ||
    window < 0 ||
    window >= (config.max_position_embeddings ?? Number.POSITIVE_INFINITY)
  )
    return 0;

  const period = config.sliding_window_pattern ?? FULL_LAYER_PERIODS.get(config.model_type ?? "");
  if (period !== undefined) return layers - Math.floor(layers / period);
  return Math.max(0, layers - (config.max_window_layers ?? 0));
}

function refusal(path: string, sign: string): InputError {
  return new InputError(
    `${path}: ${sign} marks a kind of attention whose KV size kvfence cannot work out; give --kv-bytes-per-token instead`,
  );
}
