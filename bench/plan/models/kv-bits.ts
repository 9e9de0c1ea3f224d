import { isJsonObject } from "../../../proto/support/json.ts";
import type { Fields } from "./decoder-config.ts";

const UNQUANTIZED_BITS = 16;
/** NVFP4 keeps an 8-bit scale for every 16 values. */
const BITS_BY_FORMAT = new Map([
  ["fp8", 8],
  ["nvfp4", 4.5],
]);

/** The precision that vLLM takes from a checkpoint under `--kv-cache-dtype auto`. */
export function kvBitsOf(json: unknown, decoder: Fields): number {
  const quantization = objectIn(objectIn(json).quantization_config ?? decoder.quantization_config);
  if (decoder.fp8_kv_cache === true || decoder.model_type === "deepseek_v4") return 8;
  if (!String(quantization.quant_method).startsWith("modelopt"))
    return quantization.kv_cache_scheme ? 8 : UNQUANTIZED_BITS;
  const fields = { ...quantization, ...objectIn(quantization.quantization) };
  const format = formatOf(fields.kv_cache_scheme ?? fields.kv_cache_quant_algo);
  return BITS_BY_FORMAT.get(format) ?? UNQUANTIZED_BITS;
}

function formatOf(scheme: unknown): string {
  if (typeof scheme === "string") return scheme.toLowerCase();
  const { type, num_bits: bits, dynamic } = objectIn(scheme);
  if (type === "float" && bits === 4) return "nvfp4";
  return type === "float" && bits === 8 && dynamic === false ? "fp8" : "auto";
}

function objectIn(value: unknown): Fields {
  return isJsonObject(value) ? value : {};
}
