import type { Progress } from "../../proto/input/file-bytes.ts";
import { textOf } from "../../proto/input/text-lines.ts";
import { csvRowsOf, headerIn } from "./csv-rows.ts";
import { jsonDocumentOf, jsonLinesOf } from "./json-rows.ts";
import type { Row } from "./row.ts";

const START_CHARACTERS = 16 * 1024;
/** An array, or an object that is spread over lines. */
const JSON_DOCUMENT = /^\s*(?:\[|\{[ \t]*[\r\n])/;
const JSON_BELOW = /^[[{]/m;
const JSON_LINES = /^\s*(?:\{|$)/;

/** The rows of JSON Lines, JSON or CSV, by content. A CSV needs a header that `isKnown` accepts. */
export async function rowsOf(
  path: string,
  isKnown: (header: Row) => boolean,
  onProgress?: Progress,
): Promise<AsyncIterable<Row> | undefined> {
  const start = await startOf(path);
  if (JSON_DOCUMENT.test(start)) return jsonDocumentOf(path);
  if (JSON_LINES.test(start)) return jsonLinesOf(path, onProgress);
  const header = headerIn(start, isKnown);
  if (header) return csvRowsOf(path, header, onProgress);
  // That reader names the line that does not belong.
  return JSON_BELOW.test(start) ? jsonLinesOf(path) : undefined;
}

async function startOf(path: string): Promise<string> {
  let start = "";
  for await (const text of textOf(path)) {
    start += text;
    if (start.length >= START_CHARACTERS) break;
  }
  return start.slice(0, START_CHARACTERS);
}
