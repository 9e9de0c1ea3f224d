import { dirname } from "node:path";
import { InputError } from "../input/input-error.ts";
import { readTextFile } from "../input/text-file.ts";
import { isJsonObject } from "../support/json.ts";
import { type Config, checkConfig } from "./config.ts";
import { keyRulesOf, readKeysFile, withFileKeys } from "./keys-file.ts";
import { idleLimits } from "./tenant-names.ts";
import { YamlFile } from "./yaml-file.ts";

/** Reads a YAML or JSON config, and its keys file, whose bad entries are left out and named. */
export function loadConfig(path: string, env: NodeJS.ProcessEnv = process.env): Config {
  const config = loadWithoutKeysFile(path, env);
  if (config.keysFile === undefined) return config;
  return withFileKeys(config, readKeysFile(config.keysFile, keyRulesOf(config), env));
}

export function loadWithoutKeysFile(path: string, env: NodeJS.ProcessEnv = process.env): Config {
  const file = new YamlFile(path, readTextFile(path));
  const data = file.expanded(env);
  if (!isJsonObject(data)) {
    throw file.errorAt(0, 'expected a config, as one document with the keys "models" and "keys"');
  }
  const checked = checkConfig(data, dirname(path));
  if ("mistakes" in checked) throw file.errorOf(checked.mistakes);
  return checked.config;
}

/** Throws the mistakes that a gateway starts in spite of, since a revocation may have caused them. */
export function checkWithKeysFile(path: string, config: Config): void {
  const inKeysFile = config.fileKeys?.mistakes ?? [];
  if (inKeysFile.length > 0) throw new InputError(inKeysFile.join("\n"));
  const idle = [...idleLimits(config)];
  if (idle.length > 0) throw new YamlFile(path, readTextFile(path)).errorOf(idle);
}
