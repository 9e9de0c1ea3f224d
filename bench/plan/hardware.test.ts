import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../../testing/scratch.ts";
import { hardwareOf, requestBytesOf } from "./hardware.ts";
import { pluginRefusalOf } from "./plugin-support.ts";

const LAYER_BYTES = 2 * 512 * 2;
const SHAPE = { num_hidden_layers: 2, num_attention_heads: 8, hidden_size: 512 };
const WINDOWED = { layer_types: ["full_attention", "sliding_attention"], sliding_window: 100 };
const RECURRENT = {
  model_type: "jamba",
  attn_layer_period: 2,
  attn_layer_offset: 0,
  mamba_expand: 2,
  mamba_d_state: 16,
  mamba_d_conv: 4,
};
const CHUNKED = {
  model_type: "llama4_text",
  num_key_value_heads: 8,
  head_dim: 64,
  no_rope_layers: [0, 1],
  attention_chunk_size: 100,
};

function hardwareWith(fields, flags) {
  const folder = scratchFolder({ "config.json": JSON.stringify({ ...SHAPE, ...fields }) });
  return hardwareOf({ modelConfig: join(folder, "config.json"), gpusPerReplica: 1, ...flags });
}

test.each([
  ["vllm", WINDOWED, 1100, 1100],
  ["vllm", CHUNKED, 2000, 1100],
  ["llamacpp", WINDOWED, 2000, 2000],
])("%s keeps only what it needs of 1,000 tokens in %j", async (engine, fields, stock, plugin) => {
  const hardware = await hardwareWith(fields, { engine });
  expect(requestBytesOf(hardware, 1000)).toBe(stock * LAYER_BYTES);
  expect(requestBytesOf(hardware, 1000, true)).toBe(plugin * LAYER_BYTES);
  expect(requestBytesOf(hardware, 50, true)).toBe(2 * 50 * LAYER_BYTES);
});

test.each([
  ["only on vLLM and SGLang", {}, { engine: "llamacpp" }],
  ["recurrent state", RECURRENT, { engine: "sglang" }],
  ["host memory", {}, { engine: "sglang", gpuMemoryGib: 1, hostCacheGib: 8 }],
])("the plugin's refusal says %j, and does not apply to vLLM", async (words, fields, flags) => {
  const hardware = await hardwareWith(fields, flags);
  expect(pluginRefusalOf(hardware)).toContain(words);
  expect(pluginRefusalOf({ ...hardware, engine: "vllm" })).toBeUndefined();
});

test("the plugin refuses a diffusion model", async () => {
  const hardware = await hardwareWith({ canvas_length: 256 }, { engine: "vllm" });
  expect(pluginRefusalOf(hardware)).toContain("diffusion");
});
