import type { Progress } from "../../proto/input/file-bytes.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { linesOf, textOf } from "../../proto/input/text-lines.ts";
import { parseJson } from "../../proto/support/json.ts";
import { isObject, Row } from "./row.ts";

const MAX_DOCUMENT_CHARACTERS = 64 * 1024 * 1024;
const TO_JSON_LINES = "jq -c '.[]' turns an array into JSON Lines";

export async function* jsonLinesOf(path: string, onProgress?: Progress): AsyncGenerator<Row> {
  for await (const { text, number } of linesOf(path, onProgress)) {
    if (!text.startsWith("{"))
      throw new InputError(`${path}:${number}: expected one JSON object on each line`);
    const record = parseJson(text);
    if (record === undefined) {
      const problem = "not valid JSON, or cut short; each line must hold one whole record";
      throw new InputError(`${path}:${number}: ${problem}`);
    }
    for (const fields of pageIn(record) ?? [record]) yield rowOf(fields, `${path}:`, number);
  }
}

/** One array, or one page of an API's answer. Unlike JSON Lines, it is held in memory whole. */
export async function* jsonDocumentOf(path: string): AsyncGenerator<Row> {
  const document = parseJson(await wholeTextOf(path));
  if (document === undefined) {
    const expected = "expected one JSON object on each line, or one array of them";
    throw new InputError(`${path}:1: ${expected}; this is not valid JSON, or cut short`);
  }
  const records = Array.isArray(document) ? document : (pageIn(document) ?? [document]);
  for (const [index, fields] of records.entries()) yield rowOf(fields, `${path}: item `, index + 1);
}

async function wholeTextOf(path: string): Promise<string> {
  let whole = "";
  for await (const text of textOf(path)) {
    whole += text;
    if (whole.length > MAX_DOCUMENT_CHARACTERS)
      throw new InputError(`${path}: too large for one JSON document; ${TO_JSON_LINES}`);
  }
  return whole;
}

/** An embedding response has a `data` list too, but it is one request, with a `usage`. */
function pageIn(record: unknown): unknown[] | undefined {
  if (!isObject(record) || "usage" in record) return undefined;
  return Array.isArray(record.data) ? record.data : undefined;
}

function rowOf(fields: unknown, prefix: string, line: number): Row {
  if (isObject(fields) && !Array.isArray(fields)) return new Row(fields, prefix, line);
  throw new InputError(`${prefix}${line}: expected a JSON object`);
}
