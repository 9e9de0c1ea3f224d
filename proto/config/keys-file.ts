import { CORE_SCHEMA, load } from "js-yaml";
import { isSeq } from "yaml";
import { z } from "zod";
import { readTextFile } from "../input/text-file.ts";
import type { Config } from "./config.ts";
import { checkKeys, type KeyEntry, type KeyRules, keySchema } from "./keys.ts";
import { type Mistake, mistakesOf } from "./mistake.ts";
import { expandVariables } from "./variables.ts";
import { YamlFile } from "./yaml-file.ts";

const listSchema = z.array(keySchema);

export function keyRulesOf({ policies, admin, ownKeys }: Config): KeyRules {
  return { policyNames: Object.keys(policies), adminKey: admin?.key, otherKeys: ownKeys };
}

export function withFileKeys(config: Config, fileKeys: readonly KeyEntry[]): Config {
  return { ...config, keys: [...config.ownKeys, ...fileKeys] };
}

export function readKeysFile(path: string, rules: KeyRules, env: NodeJS.ProcessEnv): KeyEntry[] {
  const text = readTextFile(path);
  return plainKeysIn(text, rules, env) ?? keysIn(new YamlFile(path, text), rules, env);
}

/**
 * For a file with no mistake and no alias. The parser that keeps lines and comments takes seconds
 * over 10,000 keys, and a revocation should not wait for that.
 */
function plainKeysIn(
  text: string,
  rules: KeyRules,
  env: NodeJS.ProcessEnv,
): KeyEntry[] | undefined {
  try {
    const unsetVariables: Mistake[] = [];
    const data = load(text, { schema: CORE_SCHEMA, maxAliases: 0 });
    const keys = listSchema.parse(expandVariables(data, env, unsetVariables));
    return [...unsetVariables, ...checkKeys(keys, [], rules)].length === 0 ? keys : undefined;
  } catch {
    return undefined;
  }
}

/** A blank file is a mistake, since a failed write leaves one, and it would lock everyone out. */
export function keysIn(file: YamlFile, rules: KeyRules, env: NodeJS.ProcessEnv): KeyEntry[] {
  if (!isSeq(file.document.contents)) {
    throw file.errorAt(0, "expected a list of keys, with no `keys:` above it; write [] for none");
  }
  const { data, error } = listSchema.safeParse(file.expanded(env), { reportInput: true });
  if (error) throw file.errorOf(error.issues.flatMap(mistakesOf));
  const mistakes = [...checkKeys(data, [], rules)];
  if (mistakes.length > 0) throw file.errorOf(mistakes);
  return data;
}
