import { dirname } from "node:path";
import { isMap } from "yaml";
import { readTextFile } from "../input/text-file.ts";
import { type Config, checkConfig } from "./config.ts";
import { keyRulesOf, readKeysFile, withFileKeys } from "./keys-file.ts";
import { YamlFile } from "./yaml-file.ts";

/** Reads a YAML or JSON config, and its keys file, whose bad entries are left out and named. */
export function loadConfig(path: string, env: NodeJS.ProcessEnv = process.env): Config {
  const config = loadWithoutKeysFile(path, env);
  if (config.keysFile === undefined) return config;
  return withFileKeys(config, readKeysFile(config.keysFile, keyRulesOf(config), env));
}

export function loadWithoutKeysFile(path: string, env: NodeJS.ProcessEnv = process.env): Config {
  const file = new YamlFile(path, readTextFile(path));
  if (!isMap(file.document.contents)) {
    throw file.errorAt(0, 'expected a config with the keys "models" and "keys"');
  }
  const checked = checkConfig(file.expanded(env), dirname(path));
  if ("mistakes" in checked) throw file.errorOf(checked.mistakes);
  return checked.config;
}
