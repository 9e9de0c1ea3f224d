import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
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
  [
    "DeepSeek-V3",
    shape(61, 7168, 128, 128, { kv_lora_rank: 512, qk_rope_head_dim: 64, v_head_dim: 128 }),
    70_272,
  ],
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
])("%s", (_, config, bytesPerToken, lowBytesPerToken = bytesPerToken) => {
  expect(sizeOf(config)).toMatchObject({ bytesPerToken, lowBytesPerToken });
});

test("the precision scales it, and a file may be gzipped with a byte-order mark", () => {
  const folder = scratchFolder({ c: gzipSync(`\ufeff${JSON.stringify(LLAMA_8B)}\r\n`) });
  expect(readKvSize(join(folder, "c"), 8).bytesPerToken).toBe(65_536);
});

test.each([
  [{ ...LLAMA_8B, layer_types: ["linear_attention", "full_attention"] }, /linear_attention/],
  [{ ...LLAMA_8B, mamba_d_state: 16 }, /mamba_d_state/],
  [{ ...LLAMA_8B, attention_chunk_size: 8192 }, /attention_chunk_size/],
  [{ ...LLAMA_8B, num_hidden_layers: "32" }, /num_hidden_layers/],
  [{ ...LLAMA_8B, model_type: "rwkv", attention_hidden_size: 4096 }, /attention_hidden_size/],
  [[], /num_hidden_layers is missing/],
])("what it does not understand is refused, case %#", (config, message) => {
  expect(() => sizeOf(config)).toThrow(message);
});
