import { join } from "node:path";
import { z } from "zod";
import { InputError } from "../../proto/input/input-error.ts";
import { readModelJson } from "./json-file.ts";
import { rotaryFrequencies, rotarySchema } from "./rotary.ts";

/** The shape of a Llama-style decoder. */
export interface Architecture {
  readonly name: string;
  readonly layers: number;
  readonly hiddenSize: number;
  readonly feedForwardSize: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly vocabularySize: number;
  readonly maxContextTokens: number;
  readonly normEpsilon: number;
  readonly tiedEmbeddings: boolean;
  /** Each head's queries and keys are normalised before they are rotated. */
  readonly normalisesHeads: boolean;
  /** The linear layers that add a bias, such as `q_proj`. */
  readonly biased: readonly string[];
  /** Radians per position, for each pair of a head's channels. */
  readonly rotaryFrequencies: readonly number[];
}

const NAMES_BY_MODEL_TYPE = new Map([
  ["llama", "LlamaForCausalLM"],
  ["mistral", "MistralForCausalLM"],
  ["qwen2", "Qwen2ForCausalLM"],
  ["qwen3", "Qwen3ForCausalLM"],
]);
const SUPPORTED_NAMES = [...NAMES_BY_MODEL_TYPE.values()];

/** Unlike the others, Qwen3 does not derive a missing `head_dim` from the hidden size. */
const QWEN3_HEAD_SIZE = 128;

const identitySchema = z.object({
  architectures: z.array(z.string()).nullish(),
  model_type: z.string().default("unnamed"),
});

const count = z.int().positive();
const shapeSchema = z.object({
  num_hidden_layers: count,
  hidden_size: count,
  intermediate_size: count,
  num_attention_heads: count,
  num_key_value_heads: count.nullish(),
  head_dim: count.nullish(),
  vocab_size: count,
  max_position_embeddings: count,
  rms_norm_eps: z.number().positive().default(1e-6),
  tie_word_embeddings: z.boolean().default(false),
  attention_bias: z.boolean().default(false),
  mlp_bias: z.boolean().default(false),
  hidden_act: z.literal("silu", "only silu is supported").default("silu"),
  quantization_config: z.null("quantised weights are not supported").optional(),
  sliding_window: count.nullish(),
  use_sliding_window: z.boolean().optional(),
  rope_theta: z.number().positive().default(10_000),
  rope_scaling: rotarySchema.nullish(),
  rope_parameters: rotarySchema.nullish(),
});

/** Reads `config.json`, and refuses by name what the graph builder cannot compute exactly. */
export function readArchitecture(folder: string): Architecture {
  const path = join(folder, "config.json");
  const name = supportedName(path);
  const config = readModelJson(path, shapeSchema);
  const isQwen3 = name === "Qwen3ForCausalLM";
  const headSize =
    config.head_dim ??
    (isQwen3 ? QWEN3_HEAD_SIZE : config.hidden_size / config.num_attention_heads);
  if (headSize % 2 !== 0) throw new InputError(`${path}: head size ${headSize} is not even`);

  // Up to the window's length, windowed and full attention are the same computation.
  const isWindowed = config.use_sliding_window ?? name === "MistralForCausalLM";
  const windowTokens = (isWindowed && config.sliding_window) || Number.POSITIVE_INFINITY;
  const rotary = config.rope_scaling ?? config.rope_parameters ?? {};

  return {
    name,
    layers: config.num_hidden_layers,
    hiddenSize: config.hidden_size,
    feedForwardSize: config.intermediate_size,
    heads: config.num_attention_heads,
    kvHeads: config.num_key_value_heads ?? config.num_attention_heads,
    headSize,
    vocabularySize: config.vocab_size,
    maxContextTokens: Math.min(config.max_position_embeddings, windowTokens),
    normEpsilon: config.rms_norm_eps,
    tiedEmbeddings: config.tie_word_embeddings,
    normalisesHeads: isQwen3,
    biased: [
      ...(config.attention_bias || name === "Qwen2ForCausalLM"
        ? ["q_proj", "k_proj", "v_proj"]
        : []),
      ...(config.attention_bias && (name === "LlamaForCausalLM" || isQwen3) ? ["o_proj"] : []),
      ...(config.mlp_bias ? ["gate_proj", "up_proj", "down_proj"] : []),
    ],
    rotaryFrequencies: rotaryFrequencies(rotary, rotary.rope_theta ?? config.rope_theta, headSize),
  };
}

function supportedName(path: string): string {
  const { architectures, model_type: modelType } = readModelJson(path, identitySchema);
  const name = architectures?.[0] ?? NAMES_BY_MODEL_TYPE.get(modelType) ?? modelType;
  if (SUPPORTED_NAMES.includes(name)) return name;
  throw new InputError(
    `the architecture ${name} (model type ${modelType}) is not supported; ` +
      `the worker runs ${SUPPORTED_NAMES.join(", ")}`,
  );
}
