import { existsSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { readModelJson } from "./json-file.ts";

/** The tokens that a model's makers single out for generation. */
export interface GenerationConfig {
  readonly endTokens: readonly number[];
  readonly suppressedTokens: readonly number[];
}

const schema = z.object({
  eos_token_id: z.union([z.int(), z.array(z.int())]).nullish(),
  suppress_tokens: z.array(z.int()).nullish(),
});

export function readGenerationConfig(folder: string): GenerationConfig {
  const configs = ["config.json", "generation_config.json"]
    .map((name) => join(folder, name))
    .filter((path) => existsSync(path))
    .map((path) => readModelJson(path, schema));
  return {
    endTokens: configs.flatMap((config) => config.eos_token_id ?? []),
    suppressedTokens: configs.flatMap((config) => config.suppress_tokens ?? []),
  };
}
