import { z } from "zod";
import type { Cache } from "./cache.ts";
import type { DecoderConfig } from "./decoder-config.ts";

/** The keys and values of one attention layer: grouped, or latent. */
export function attentionCache(
  config: DecoderConfig,
  per: "token" | "window",
  kvBits: number,
): Cache {
  const rank = config.fields.use_mla === false ? undefined : config.optionalSize("kv_lora_rank");
  if (rank !== undefined) {
    const rotary = config.required("qk_rope_head_dim", z.int().nonnegative());
    const bytes = ((rank + rotary) * kvBits) / 8;
    return { shape: `latent ${rank} + ${rotary}`, per, bytes, partCount: 1 };
  }
  const heads = config.optionalSize("num_key_value_heads") ?? config.size("num_attention_heads");
  const keySize = headSizeOf(config);
  // DeepSeek's configs give 0 here when they turn latent attention off.
  const valueSize = config.count("v_head_dim") || keySize;
  const sizes = valueSize === keySize ? keySize : `${keySize} + ${valueSize}`;
  return {
    shape: `${heads} KV heads of ${sizes}`,
    per,
    bytes: (heads * (keySize + valueSize) * kvBits) / 8,
    partCount: heads,
  };
}

export function headSizeOf(config: DecoderConfig): number {
  const size =
    config.optionalSize("head_dim") ??
    config.size("hidden_size") / config.size("num_attention_heads");
  if (Number.isInteger(size)) return size;
  throw config.refusal("head_dim is missing, and the heads do not divide hidden_size");
}
