// Each size is worked out from the shapes that vLLM gives the model's layers, at 16 bits.
import { expect, test } from "vitest";
import { needData, OUTSIDE } from "../../../testing/prerequisites.ts";
import { readKvSize } from "./kv-size.ts";

const grouped = (heads, keySize, valueSize = keySize) => heads * (keySize + valueSize) * 2;
const LATENT = (512 + 64) * 2;
const INDEX_KEY = 128 + 4;
/** A recurrent matrix in float32, and the last three inputs of a convolution. */
const state = (matrixValues, convolutionWidth) => matrixValues * 4 + convolutionWidth * 3 * 2;

const SIZES = {
  "MiniMaxAI--MiniMax-M2.5": { full: 62 * grouped(8, 128) },
  "MiniMaxAI--MiniMax-M3": { full: 60 * grouped(4, 128) + 57 * 128 * 2 },
  "Qwen--Qwen3-235B-A22B": { full: 94 * grouped(4, 128) },
  "Qwen--Qwen3-8B": { full: 36 * grouped(8, 128) },
  "Qwen--Qwen3-VL-8B-Instruct": { full: 36 * grouped(8, 128) },
  "Qwen--Qwen3.5-27B": { full: 65_536, held: 48 * state(48 * 128 * 128, 80 * 128) },
  "Qwen--Qwen3.5-35B-A3B": {
    full: 10 * grouped(2, 256),
    held: 30 * state(32 * 128 * 128, 64 * 128),
  },
  "XiaomiMiMo--MiMo-V2-Flash": {
    full: 9 * grouped(4, 192, 128),
    windowed: 39 * grouped(8, 192, 128),
  },
  "deepseek-ai--DeepSeek-V3": { full: 61 * LATENT },
  "deepseek-ai--DeepSeek-V3.2": { full: 61 * (LATENT + INDEX_KEY) },
  "deepseek-ai--DeepSeek-V4-Flash": {
    full: (21 * (1024 + INDEX_KEY)) / 4 + (20 * 1024) / 128,
    windowed: 43 * 1024,
    held: 21 * 8 * 4 * (512 + 128) * 4 + 20 * 128 * 2 * 512 * 4,
  },
  "google--gemma-4-26B-A4B": { full: 5 * grouped(2, 512), windowed: 25 * grouped(8, 256) },
  "meta-llama--Llama-4-Scout-17B-16E-Instruct": {
    full: 12 * grouped(8, 128),
    windowed: 36 * grouped(8, 128),
  },
  "meta-llama--Meta-Llama-3.1-70B": { full: 80 * grouped(8, 128) },
  "mistralai--Mixtral-8x7B-v0.1": { full: 32 * grouped(8, 128) },
  "moonshotai--Kimi-K2.5": { full: 61 * LATENT },
  "moonshotai--Kimi-K3": { full: 24 * LATENT, held: 69 * state(96 * 128 * 128, 3 * 96 * 128) },
  "nvidia--Llama-3_3-Nemotron-Super-49B-v1": { full: 49 * grouped(8, 128) },
  "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": {
    full: 6 * grouped(2, 128),
    held: 23 * state(64 * 64 * 128, 64 * 64 + 2 * 8 * 128),
  },
  "nvidia--NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16": {
    full: 12 * grouped(2, 128),
    held: 48 * state(256 * 64 * 128, 256 * 64 + 2 * 8 * 128),
  },
  "openai--gpt-oss-120b": { full: 18 * grouped(8, 64), windowed: 18 * grouped(8, 64) },
  "stepfun-ai--Step-3.7-Flash": { full: 12 * grouped(8, 128), windowed: 33 * grouped(8, 128) },
  "zai-org--GLM-5": { full: 78 * (LATENT + INDEX_KEY) },
  "zai-org--GLM-5.2": { full: 78 * LATENT + 21 * INDEX_KEY },
};

test.for(Object.keys(SIZES))("%s", OUTSIDE, async (name, context) => {
  const { full, windowed = 0, held = 0 } = SIZES[name];
  const path = needData(context, `model-configs/${name}_config.json`);
  expect(await readKvSize(path, 16)).toMatchObject({
    bytesPerToken: full + windowed,
    lowBytesPerToken: full,
    stateBytesPerRequest: held,
  });
});

test("DeepSeek-V4 defaults to vLLM's packed entries of 584 bytes", OUTSIDE, async (context) => {
  const path = needData(context, "model-configs/deepseek-ai--DeepSeek-V4-Flash_config.json");
  const full = (21 * (584 + INDEX_KEY)) / 4 + (20 * 584) / 128;
  expect(await readKvSize(path)).toMatchObject({
    bytesPerToken: full + 43 * 584,
    lowBytesPerToken: full,
  });
});
