import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../../testing/scratch.ts";
import { readKvSize } from "./kv-size.ts";

const sizeOf = (config, bits = 16) =>
  readKvSize(join(scratchFolder({ c: JSON.stringify(config) }), "c"), bits);
const shape = (layers, hidden, heads, kvHeads, more) => ({
  num_hidden_layers: layers,
  hidden_size: hidden,
  num_attention_heads: heads,
  num_key_value_heads: kvHeads,
  ...more,
});
const LLAMA_8B = shape(32, 4096, 32, 8);
const LATENT = { kv_lora_rank: 512, qk_rope_head_dim: 64, v_head_dim: 128 };
const DEEPSEEK_V3 = shape(61, 7168, 128, 128, LATENT);
const LONGCAT = { model_type: "longcat_flash", num_layers: 28, zero_expert_num: 256, ...LATENT };
const QWEN_27B = shape(64, 5120, 24, 4, {
  model_type: "qwen3_5_text",
  linear_num_key_heads: 16,
  linear_num_value_heads: 48,
  linear_key_head_dim: 128,
  linear_value_head_dim: 128,
  linear_conv_kernel_dim: 4,
  mamba_ssm_dtype: "float32",
});
const QWEN_27B_STATE_BYTES = 48 * (48 * 128 * 128 * 4 + (16 + 16 + 48) * 128 * 3 * 2);
const ALTERNATING = Array(12).fill(["sliding_attention", "full_attention"]).flat();

test.each([
  ["SmolLM2-135M", shape(30, 576, 9, 3), 23_040],
  [
    "Qwen2.5-7B",
    shape(28, 3584, 28, 4, { sliding_window: 4096, use_sliding_window: false }),
    57_344,
  ],
  ["Llama-3.1-8B", LLAMA_8B, 131_072],
  ["Llama-3.1-70B", shape(80, 8192, 64, 8), 327_680],
  ["DeepSeek-V3", DEEPSEEK_V3, 70_272],
  [
    "gpt-oss-20b",
    shape(24, 2880, 64, 8, { head_dim: 64, sliding_window: 128, layer_types: ALTERNATING }),
    49_152,
    24_576,
  ],
  ["GPT-2", { n_layer: 12, n_embd: 768, n_head: 12 }, 36_864],
  ["an unheard-of type", { ...LLAMA_8B, model_type: "novel", head_dim: null }, 131_072],
  [
    "a multimodal model",
    { text_config: LLAMA_8B, vision_config: { num_hidden_layers: 2 } },
    131_072,
  ],
  [
    "one in six layers full",
    shape(12, 64, 1, 1, { sliding_window: 512, sliding_window_pattern: 6 }),
    3072,
    512,
  ],
  [
    "Gemma 3 12B, whose family sets head_dim",
    {
      model_type: "gemma3",
      text_config: shape(48, 3840, 16, 8, { model_type: "gemma3_text", sliding_window: 1024 }),
    },
    393_216,
    65_536,
  ],
  [
    "Gemma 3 4B, whose family also sets its heads",
    { model_type: "gemma3", text_config: { hidden_size: 2560, num_hidden_layers: 34 } },
    34 * 4 * 256 * 4,
    5 * 4 * 256 * 4,
  ],
  ["LLaVA 1.5, which states no size", { text_config: { model_type: "llama" } }, 524_288],
  ["Falcon-7B, with one KV head", shape(32, 4544, 71, undefined, { model_type: "falcon" }), 8192],
  ["LongCat-Flash, with two attentions a layer", LONGCAT, 28 * 2 * (512 + 64) * 2],
  [
    "Gemma 3n, whose last layers share",
    shape(24, 2048, 8, 2, {
      model_type: "gemma3n_text",
      num_kv_shared_layers: 4,
      layer_types: ALTERNATING,
    }),
    20 * 2 * 256 * 4,
    10 * 2 * 256 * 4,
  ],
  [
    "layers with shapes of their own",
    { ...LLAMA_8B, per_layer_config: { "01": { num_key_value_heads: 2, head_dim: 256 } } },
    31 * 4096 + 2048,
  ],
])("%s", async (_, config, bytesPerToken, lowBytesPerToken = bytesPerToken) => {
  const stateBytesPerRequest = 0;
  expect(await sizeOf(config)).toMatchObject({
    bytesPerToken,
    lowBytesPerToken,
    stateBytesPerRequest,
  });
});

test("Qwen3.5-27B keeps KV in one layer of four, and state in the others", async () => {
  expect(await sizeOf(QWEN_27B)).toMatchObject({
    bytesPerToken: 65_536,
    stateBytesPerRequest: QWEN_27B_STATE_BYTES,
    derivation: "48 layers with Gated DeltaNet state; 16 layers with 4 KV heads of 256; 16 bits",
  });
});

test("a narrower KV cache leaves recurrent state as it is", async () => {
  expect(await sizeOf(QWEN_27B, 8)).toMatchObject({
    bytesPerToken: 32_768,
    stateBytesPerRequest: QWEN_27B_STATE_BYTES,
  });
});

const MAMBA = { mamba_expand: 2, mamba_d_state: 16, mamba_d_conv: 4 };
const MAMBA_2 = { ...MAMBA, mamba_n_heads: 8, mamba_n_groups: 1 };
const MAMBA_2_VALUES = 512 * 16 + (512 + 2 * 16) * 3;

test.each([
  ["jamba", { ...MAMBA, attn_layer_period: 4, attn_layer_offset: 2 }, 1, 3 * 512 * (16 + 3)],
  ["bamba", { ...MAMBA_2, attn_layer_indices: [1, 3] }, 2, 2 * MAMBA_2_VALUES],
  [
    "granitemoehybrid",
    { ...MAMBA_2, layer_types: ["mamba", "mamba", "attention", "mamba"] },
    1,
    3 * MAMBA_2_VALUES,
  ],
  ["falcon_h1", MAMBA_2, 4, 4 * MAMBA_2_VALUES],
  ["lfm2", { conv_L_cache: 3, full_attn_idxs: [2] }, 1, 3 * 256 * 2],
  ["minimax_m1", { attn_type_list: [0, 0, 0, 1] }, 1, 3 * 4 * 64 * 64],
])("a small %s hybrid", async (model_type, fields, attentionLayers, stateValues) => {
  expect(await sizeOf(shape(4, 256, 4, 2, { model_type, ...fields }))).toMatchObject({
    bytesPerToken: attentionLayers * 2 * 64 * 4,
    stateBytesPerRequest: 2 * stateValues,
  });
});

test.each([
  ["latent KV is copied to each GPU", DEEPSEEK_V3, 8, 8 * 70_272, 0],
  ["enough KV heads are split", LLAMA_8B, 8, 131_072, 0],
  ["too few KV heads are copied", LLAMA_8B, 16, 2 * 131_072, 0],
  ["state is split where KV is copied", QWEN_27B, 8, 2 * 65_536, QWEN_27B_STATE_BYTES],
])(
  "under tensor parallelism, %s",
  async (_, config, gpuCount, bytesPerToken, stateBytesPerRequest) => {
    expect((await sizeOf(config)).onGpus(gpuCount)).toEqual({
      bytesPerToken,
      stateBytesPerRequest,
    });
  },
);

test.each([
  [shape(2, 64, 1, 1, { layer_types: ["linear_attention", "full_attention"] }), /linear_attention/],
  [shape(1, 64, 1, 1, { layer_types: ["novel_attention"] }), /"novel_attention" is unknown/],
  [{ ...LLAMA_8B, layer_types: ["full_attention"] }, /lists 1 of 32 layers/],
  [{ ...LONGCAT, model_type: undefined }, /zero_expert_num/],
  [{ ...DEEPSEEK_V3, model_type: "kimi_linear", dsa_config: { layers: [4] } }, /dsa_config/],
  [{ ...DEEPSEEK_V3, index_topk: 2048 }, /index_topk/],
  [{ ...QWEN_27B, linear_key_head_dim: undefined }, /linear_key_head_dim is missing/],
  [{ ...LLAMA_8B, model_type: "gemma4_text" }, /layer_types is missing/],
  [{ ...LLAMA_8B, model_type: "xlstm", qk_dim_factor: 0.5 }, /qk_dim_factor/],
  [{ is_encoder_decoder: true, text_config: LLAMA_8B }, /is_encoder_decoder/],
  [{ model_type: "llama" }, /num_hidden_layers is missing/],
  [shape(32, 4096, 96, 8), /head_dim is missing/],
  [{ ...LLAMA_8B, num_hidden_layers: 1e9 }, /num_hidden_layers/],
  [{ ...LLAMA_8B, mamba_d_state: 16 }, /mamba_d_state/],
  [{ ...LLAMA_8B, attention_chunk_size: 8192 }, /attention_chunk_size/],
  [{ ...LLAMA_8B, num_hidden_layers: "32" }, /num_hidden_layers/],
  [{ ...LLAMA_8B, model_type: "rwkv", attention_hidden_size: 4096 }, /attention_hidden_size/],
  [[], /num_hidden_layers is missing/],
])("what it does not understand is refused, case %#", async (config, message) => {
  await expect(sizeOf(config)).rejects.toThrow(message);
});
