import { dirname } from "node:path";
import { readDamagedTextFile } from "../input/text-file.ts";
import { isJsonObject } from "../support/json.ts";
import { absolutePathOf } from "./config.ts";
import { barredBy, type KeyVerdict, verdictOn } from "./key-verdict.ts";
import { type KeyEntry, keyHashOf, NO_RULES } from "./keys.ts";
import { KeysReader } from "./keys-file.ts";
import { withOuterAnchors } from "./outer-anchors.ts";
import { expandVariables } from "./variables.ts";
import { parseValue } from "./yaml.ts";

/** A stray `---` would hide the settings on one side of it, or pass for part of the last key. */
const DOCUMENT_MARKER = /^(?:---|\.\.\.|%YAML.*)(?!\S)/gm;
const KEYS_SECTION = /^keys:(.*(?:\r?\n(?:[ \t#\]}-].*)?)*)/m;
const KEYS_FILE_LINE = /^keysFile:.*/m;
const JSON_KEYS = /"keys"\s*:\s*(\[(?:"(?:[^"\\\n]|\\.)*"|[^\]])*\]?)/g;
const JSON_KEYS_FILE = /"keysFile"\s*:\s*"(?:[^"\\\n]|\\.)*"/;

/** What a config that has a mistake still says of its keys, so that no mistake holds up a revocation. */
export interface Salvage {
  readonly keysFile?: string;
  /** Its well-formed entries. */
  readonly keys: readonly KeyEntry[];
  /** Hashes of the keys that it disables, or has in a malformed entry. */
  readonly barred: readonly string[];
  /** Its whole list was found, so a key that is not in it has been deleted. */
  readonly hasWholeList: boolean;
}

export function salvageKeys(path: string, env: NodeJS.ProcessEnv): Salvage {
  const text = readDamagedTextFile(path).replace(DOCUMENT_MARKER, "");
  const parsed = parseValue(text);
  const data = isJsonObject(parsed) ? parsed : undefined;
  const { verdicts, hasWholeList } = data ? listIn(data, env) : listInText(text, env);
  const { keysFile } = data ?? Object(parseValue(keysFileSettingIn(text)));
  return {
    keysFile:
      typeof keysFile === "string"
        ? absolutePathOf(String(expandVariables(keysFile, env, [])), dirname(path))
        : undefined,
    keys: verdicts.flatMap(({ entry }) => entry ?? []),
    barred: barredBy(verdicts),
    hasWholeList,
  };
}

/** The hashes of those among `inForce` that the config has revoked. */
export function revokedIn(salvage: Salvage, inForce: readonly KeyEntry[]): string[] {
  const [listed, barred] = [new Set(salvage.keys.map(keyHashOf)), new Set(salvage.barred)];
  return inForce
    .filter(({ disabled }) => !disabled)
    .map(keyHashOf)
    .filter((hash) => barred.has(hash) || (salvage.hasWholeList && !listed.has(hash)));
}

interface FoundList {
  readonly verdicts: readonly KeyVerdict[];
  readonly hasWholeList: boolean;
}

function listIn(
  { keys, keysFile, issuers }: Record<string, unknown>,
  env: NodeJS.ProcessEnv,
): FoundList {
  const items = Array.isArray(keys) ? keys : [];
  const needsNoList = keys === undefined && (keysFile ?? issuers) !== undefined;
  const hasWholeList = Array.isArray(keys) || keys === null || needsNoList;
  return { verdicts: items.map((item) => verdictOn(item, env)), hasWholeList };
}

/** The syntax error may have ended the section early, unless another setting follows it. */
function listInText(text: string, env: NodeJS.ProcessEnv): FoundList {
  const match = KEYS_SECTION.exec(text);
  if (match === null) return listInJson(text, env);
  const section = withOuterAnchors(match[1] ?? "", text.slice(0, match.index));
  const rest = text.slice(match.index + match[0].length);
  const { verdicts, isCutShort } = new KeysReader(env).read("", section, NO_RULES);
  return { verdicts, hasWholeList: !isCutShort && (rest === "" || /^\w+:/.test(rest)) };
}

/** In broken JSON nothing shows how deep a list lies, so none is taken for the whole. */
function listInJson(text: string, env: NodeJS.ProcessEnv): FoundList {
  const verdicts = [...text.matchAll(JSON_KEYS)].flatMap(
    ([, list = ""]) => new KeysReader(env).read("", list, NO_RULES).verdicts,
  );
  return { verdicts, hasWholeList: false };
}

function keysFileSettingIn(text: string): string {
  return KEYS_FILE_LINE.exec(text)?.[0] ?? `{${JSON_KEYS_FILE.exec(text)?.[0] ?? ""}}`;
}
