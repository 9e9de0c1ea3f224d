import type { Limits } from "../../../proto/config/limits.ts";
import { invalid } from "../../apis/fields.ts";
import type { JsonObject } from "../../core/request.ts";

/** Bounds the work that everything after parsing does on a body, whatever fields it has. */
export function checkJsonBounds(body: JsonObject, { maxJsonDepth, maxJsonValues }: Limits): void {
  let valuesLeft = maxJsonValues;
  const visit = (value: unknown, depth: number, field: string): void => {
    if (--valuesLeft < 0) throw invalid(field, `the body has more than ${maxJsonValues} values`);
    if (typeof value !== "object" || value === null) return;
    if (depth > maxJsonDepth) throw invalid(field, `nested more than ${maxJsonDepth} levels deep`);
    for (const child of Array.isArray(value) ? value : Object.values(value)) {
      visit(child, depth + 1, field);
    }
  };
  for (const field of Object.keys(body)) visit(body[field], 1, field);
}

/** Below this, the worst text parses in a few milliseconds. */
const SCANNED_FROM_CHARACTERS = 512 * 1024;

/** Refuses a large text of millions of tiny values before parsing makes an object of each. */
export function checkJsonText(text: string, { maxJsonValues }: Limits): void {
  if (text.length < SCANNED_FROM_CHARACTERS) return;
  // A value brings at most a comma, a bracket and a key with it.
  let marksLeft = 4 * maxJsonValues;
  const marks = /[",[{]/g;
  for (let mark = marks.exec(text); mark !== null; mark = marks.exec(text)) {
    if (--marksLeft < 0) throw invalid("", `expected at most ${maxJsonValues} values`);
    if (mark[0] === '"') marks.lastIndex = endOfString(text, marks.lastIndex);
  }
}

function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}
