import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { parseJsonFile, readTextFile } from "../../../proto/input/text-file.ts";
import { isHubName } from "../../../proto/worker/settings.ts";
import { fetchConfigText } from "./hub-config.ts";

/** A config that lists each quantized tensor runs to several MiB. */
const MAX_CONFIG_BYTES = 32 * 1024 * 1024;
const FILE_ENDING = /\.(json|gz|txt|ya?ml)$/i;
/** Strings are matched too, so that the same words inside them are passed over. */
const STRING_OR_NOT_FINITE = /"[^"\\]*(?:\\.[^"\\]*)*"?|(-?Infinity|NaN)/g;

/** The JSON of a `config.json`, given as a file, a model's folder or a hub name. */
export async function readConfigJson(source: string): Promise<unknown> {
  return parseJsonFile(source, quoteNotFinite(await textOf(source)));
}

async function textOf(source: string): Promise<string> {
  const exists = existsSync(source);
  if (!exists && isHubName(source) && !FILE_ENDING.test(source))
    return fetchConfigText(source, MAX_CONFIG_BYTES);
  const isFolder = exists && statSync(source).isDirectory();
  return readTextFile(isFolder ? join(source, "config.json") : source, MAX_CONFIG_BYTES);
}

/** Python writes `Infinity` and `NaN` bare. As strings they parse, and cannot pass for a size. */
function quoteNotFinite(text: string): string {
  return text.replace(STRING_OR_NOT_FINITE, (match, word) => (word ? `"${word}"` : match));
}
