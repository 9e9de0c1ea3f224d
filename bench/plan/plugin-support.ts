import type { Hardware } from "./hardware.ts";

/** Why the plugin would not run on this engine and hardware. Nothing if it would. */
export function pluginRefusalOf({ engine, kv, host }: Hardware): string | undefined {
  if (kv?.isDiffusion) return "it refuses a diffusion model";
  if (engine === "vllm") return undefined;
  if (engine !== "sglang") return "it runs only on vLLM and SGLang";
  if (kv?.stateBytesPerRequest) return "on SGLang it refuses a model with recurrent state";
  return host && "on SGLang it refuses a cache in host memory";
}
