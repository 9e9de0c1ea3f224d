// The state that one linear or recurrent layer holds for a request, as vLLM lays it out.
import { z } from "zod";
import { headSizeOf } from "./attention.ts";
import type { Cache } from "./cache.ts";
import type { DecoderConfig } from "./decoder-config.ts";

/** State keeps the model's precision, whatever the KV cache's is. */
const MODEL_BYTES = 2;
const FLOAT32_BYTES = 4;
const STATE_TYPE = z.enum(["auto", "float16", "bfloat16", "float32"]);

/** Qwen3-Next, Qwen3.5 and OLMo Hybrid. */
export function gatedDeltaNetState(config: DecoderConfig): Cache[] {
  const keyHeads = config.size("linear_num_key_heads");
  const keySize = config.size("linear_key_head_dim");
  const valueHeads = config.size("linear_num_value_heads");
  const valueWidth = valueHeads * config.size("linear_value_head_dim");
  const kernel = config.size("linear_conv_kernel_dim");
  const bytes =
    valueWidth * keySize * stateBytesOf(config, "mamba_ssm_dtype") +
    convolutionBytes(2 * keyHeads * keySize + valueWidth, kernel);
  return [state("Gated DeltaNet", bytes, keyHeads)];
}

export function kimiDeltaState(config: DecoderConfig): Cache[] {
  const nested = config.section("linear_attn_config");
  const heads = nested.optionalSize("num_heads") ?? config.size("linear_num_heads");
  const headSize = nested.optionalSize("head_dim") ?? config.size("linear_head_dim");
  const kernel =
    nested.optionalSize("short_conv_kernel_size") ?? config.size("linear_conv_kernel_dim");
  const width = heads * headSize;
  const bytes = width * headSize * FLOAT32_BYTES + convolutionBytes(3 * width, kernel);
  return [state("Kimi Delta Attention", bytes, heads)];
}

/** Bamba, Falcon-H1 and Granite 4. */
export function mamba2State(config: DecoderConfig): Cache[] {
  const width = config.optionalSize("mamba_d_ssm") ?? expandedWidthOf(config);
  const stateSize = config.size("mamba_d_state");
  const groups = config.size("mamba_n_groups");
  const kernel = config.size("mamba_d_conv");
  const headBytes =
    width * stateSize * stateBytesOf(config, "mamba_ssm_cache_dtype") +
    convolutionBytes(width, kernel);
  return [
    state("Mamba-2", headBytes, config.size("mamba_n_heads")),
    state("Mamba-2", convolutionBytes(2 * groups * stateSize, kernel), groups),
  ];
}

/** Mamba-2 under other names. */
export function nemotronState(config: DecoderConfig): Cache[] {
  const heads = config.size("mamba_num_heads");
  return mamba2State(
    config.with({
      mamba_n_heads: heads,
      mamba_d_ssm: heads * config.size("mamba_head_dim"),
      mamba_d_state: config.size("ssm_state_size"),
      mamba_n_groups: config.optionalSize("n_groups"),
      mamba_d_conv: config.optionalSize("conv_kernel"),
      mamba_ssm_cache_dtype: config.fields.mamba_ssm_cache_dtype ?? "float32",
    }),
  );
}

/** Jamba. */
export function mambaState(config: DecoderConfig): Cache[] {
  const width = expandedWidthOf(config);
  const bytes =
    width * config.size("mamba_d_state") * MODEL_BYTES +
    convolutionBytes(width, config.size("mamba_d_conv"));
  return [state("Mamba", bytes, width)];
}

/** MiniMax-01 and M1. */
export function lightningState(config: DecoderConfig): Cache[] {
  const heads = config.size("num_attention_heads");
  return [state("lightning attention", heads * headSizeOf(config) ** 2 * MODEL_BYTES, heads)];
}

/** LFM2. */
export function shortConvolutionState(config: DecoderConfig): Cache[] {
  const width = config.optionalSize("conv_dim") ?? config.size("hidden_size");
  return [state("convolution", convolutionBytes(width, config.size("conv_L_cache")), width)];
}

function state(name: string, bytes: number, partCount: number): Cache {
  return { shape: `${name} state`, per: "request", bytes, partCount };
}

function convolutionBytes(width: number, kernel: number): number {
  return width * (kernel - 1) * MODEL_BYTES;
}

function expandedWidthOf(config: DecoderConfig): number {
  return config.size("mamba_expand") * config.size("hidden_size");
}

function stateBytesOf(config: DecoderConfig, key: string): number {
  return config.optional(key, STATE_TYPE) === "float32" ? FLOAT32_BYTES : MODEL_BYTES;
}
