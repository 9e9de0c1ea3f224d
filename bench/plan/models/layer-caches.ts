import { attentionCache } from "./attention.ts";
import type { Cache } from "./cache.ts";
import type { DecoderConfig } from "./decoder-config.ts";
import { type Family, familyOf } from "./families.ts";
import type { Decoder } from "./find-decoder.ts";
import { type LayerKind, listedKinds, slidingKinds } from "./layer-kinds.ts";
import { type Layer, withOverrides } from "./layer-shapes.ts";
import { refuseUnusualFields } from "./unusual-fields.ts";

/** What each of a decoder's layers keeps. */
export function layerCachesOf({ modelType, config }: Decoder, kvBits: number): Cache[][] {
  const family = familyOf(modelType);
  refuseUnusualFields(config, family);
  if (family.caches) return family.caches(config, kvBits);

  const indexers = family.indexers?.(config);
  return kindsOf(config, family).map((kind, index) => [
    ...attentionIn(config, family, { index, kind }, kvBits),
    ...stateIn(config, family, kind),
    ...(indexers?.[index] ?? []),
  ]);
}

function kindsOf(config: DecoderConfig, family: Family): LayerKind[] {
  const kinds = listedKinds(config) ?? (family.kinds ?? slidingKinds)(config);
  if (kinds === undefined) throw config.refusal("layer_types is missing");
  if (config.fields.use_sliding_window !== false) return kinds;
  return kinds.map((kind) => (kind === "windowed" ? "full" : kind));
}

function attentionIn(config: DecoderConfig, family: Family, layer: Layer, kvBits: number): Cache[] {
  if (layer.kind === "recurrent" || layer.kind === "stateless") return [];
  const shaped = family.layer ? family.layer(config, layer) : config;
  if (shaped === undefined) return [];
  const own = withOverrides(shaped, layer);
  refuseUnusualFields(own, family);
  return [attentionCache(own, layer.kind === "windowed" ? "window" : "token", kvBits)];
}

function stateIn(config: DecoderConfig, family: Family, kind: LayerKind): Cache[] {
  if (kind !== "recurrent" && kind !== "parallel") return [];
  if (family.state) return family.state(config);
  throw config.refusal("its linear_attention or recurrent layers are unknown for this model_type");
}
