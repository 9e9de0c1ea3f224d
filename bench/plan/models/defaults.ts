// What a family's config class in transformers takes for a field that config.json leaves out.
import type { Fields } from "./decoder-config.ts";

type Defaults = readonly (readonly [fields: Fields, modelTypes: string])[];

const HEAD_SIZES: Defaults = [
  [{ head_dim: 64 }, "gpt_oss muse_spark_text param2moe sarvam_moe"],
  [
    { head_dim: 128 },
    `afmoe beam cohere2_moe cosmos3_edge_text cwm ernie4_5 flint glm glm4 helium hy_v3 internlm3
    iquestcoder jetmoe kolibri1 laguna llama4_text mellum minicpm5_moe minimax_m2 minimax_m3_vl_text
    ministral3 molmo2_text muse_glimmer_text nemotron_h paddleocr_vl_text qwen3 qwen3_vl_text
    seed_oss solar_open step3p5`,
  ],
  [{ head_dim: 192, v_head_dim: 128 }, "mimo_v2_flash"],
  [
    { head_dim: 256 },
    `diffusion_gemma_text gemma gemma2 gemma3_text gemma3n_text gemma4_text gemma4_unified_text
    qwen3_5_moe_text qwen3_5_text qwen3_next vaultgemma`,
  ],
  [{ global_head_dim: 512 }, "gemma4_text gemma4_unified_text"],
  [{ head_dim: 512 }, "deepseek_v4"],
  [{ index_head_dim: 128 }, "deepseek_v32 deepseek_v4 glm_moe_dsa"],
];

const KV_HEADS: Defaults = [
  [{ multi_query: true }, "falcon gpt_bigcode"],
  [
    { num_key_value_heads: 2 },
    `ernie4_5 gemma3n_text glm glm4 glm4v_text internlm3 minicpm5_moe muse_glimmer_text
    paddleocr_vl_text qwen3_5_moe_text qwen3_next starcoder2`,
  ],
  [
    { num_key_value_heads: 4 },
    `ernie4_5_moe ernie4_5_vl_moe_text flint gemma2 gemma3_text gemma4_text gemma4_unified_text
    granite_docling_text granite_swa kolibri1 mellum mimo_v2_flash minimax_m3_vl_text
    qwen2_5_omni_text qwen3_5_text qwen3_moe qwen3_omni_moe_text sarvam_moe smollm3 vaultgemma
    diffusion_gemma_text`,
  ],
  [{ num_key_value_heads: 5 }, "bitnet"],
  [
    { num_key_value_heads: 8 },
    `bamba beam cosmos3_edge_text cwm emu3_text_model ergo evolla exaone falcon_h1 glm4_moe
    glm4v_moe_text glm_ocr_text gpt_oss hy_v3 iquestcoder jamba laguna lfm2 lfm2_moe llama4_text
    minimax minimax_m2 ministral ministral3 mistral mixtral molmo2_text nemotron_h param2moe
    phi4_multimodal phimoe qwen2_5_vl_text qwen2_vl_text seed_oss solar_open step3p5
    voxtral_realtime_text`,
  ],
  [{ num_key_value_heads: 16 }, "gemma jetmoe muse_spark_text qwen2_moe qwen3_vl_moe_text"],
  [{ num_key_value_heads: 20 }, "helium"],
  [
    { num_key_value_heads: 32 },
    "chameleon dots1 exaone4 exaone_moe qwen2 qwen3 qwen3_vl_text stablelm",
  ],
];

const LATENTS: Defaults = [
  [{ kv_lora_rank: 256, qk_rope_head_dim: 32 }, "minicpm3"],
  [{ kv_lora_rank: 256, qk_rope_head_dim: 64 }, "mistral4"],
  [
    { kv_lora_rank: 512, qk_rope_head_dim: 64 },
    `axk1 deepseek_v2 deepseek_v3 deepseek_v32 glm4_moe_lite glm_moe_dsa kimi_linear longcat_flash
    sarvam_mla youtu`,
  ],
];

const LAYER_KINDS: Defaults = [
  [{ sliding_window: 128, sliding_window_pattern: 2 }, "gpt_oss"],
  [{ sliding_window: 4096, sliding_window_pattern: 2 }, "gemma2 vaultgemma"],
  [{ sliding_window: 4096, sliding_window_pattern: 4 }, "cohere2 exaone4 exaone_moe olmo3"],
  [{ sliding_window: 4096, sliding_window_pattern: 6 }, "gemma3_text"],
  [{ use_sliding_window: false }, "qwen2 qwen2_moe qwen3 qwen3_moe"],
  [{ attention_chunk_size: 8192, no_rope_layer_interval: 4 }, "llama4_text"],
  [{ full_attention_interval: 4 }, "qwen3_5_moe_text qwen3_5_text qwen3_next"],
  [{ num_kv_shared_layers: 15 }, "gemma3n_text"],
];

/** Wrappers such as LLaVA save only what differs from these. Other configs always state them. */
const WRAPPED_DIMENSIONS: Defaults = [
  [{ num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 4096 }, "llama mistral qwen2"],
  [{ num_hidden_layers: 28 }, "gemma"],
  [{ num_hidden_layers: 26 }, "gemma2 gemma3_text"],
];

export function defaultsOf(modelType: string, isWrapped: boolean): Fields {
  const tables = [HEAD_SIZES, KV_HEADS, LATENTS, LAYER_KINDS, isWrapped ? WRAPPED_DIMENSIONS : []];
  const own = tables.flat().filter(([, types]) => types.split(/\s+/).includes(modelType));
  return Object.assign({}, ...own.map(([fields]) => fields));
}
