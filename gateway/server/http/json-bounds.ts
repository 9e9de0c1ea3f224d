import type { Limits } from "../../../proto/config/limits.ts";
import { invalid } from "../../apis/fields.ts";
import { endOfString } from "../../core/json-scan.ts";
import type { JsonObject } from "../../core/request.ts";

/** Bounds the work that everything after parsing does on a body, whatever fields it has. */
export function checkJsonBounds(body: JsonObject, { maxJsonDepth, maxJsonValues }: Limits): void {
  let valuesLeft = maxJsonValues;
  const visit = (value: unknown, depth: number, field: string): void => {
    if (--valuesLeft < 0) throw invalid(field, `the body has more than ${maxJsonValues} values`);
    if (typeof value !== "object" || value === null) return;
    if (depth > maxJsonDepth) throw invalid(field, `nested more than ${maxJsonDepth} levels deep`);
    if (Array.isArray(value)) for (const item of value) visit(item, depth + 1, field);
    else for (const key in value) visit((value as JsonObject)[key], depth + 1, field);
  };
  for (const field of Object.keys(body)) visit(body[field], 1, field);
}

/** Below this, the worst text parses in a few milliseconds. */
export const SCANNED_FROM_BYTES = 64 * 1024;
/** Keys are told apart by their first characters, so that long ones cost no more to count. */
const MAX_COMPARED_CHARACTERS = 256;

/** Refuses a text of very many tiny values or different keys, before parsing does the work. */
export function checkJsonText(text: string, bodyBytes: number, limits: Limits): void {
  const { maxJsonValues, maxJsonKeys } = limits;
  // A value brings at most a comma, a bracket, a key and its colon with it.
  let marksLeft = 5 * maxJsonValues;
  if (bodyBytes < SCANNED_FROM_BYTES || text.length <= Math.min(marksLeft, maxJsonKeys)) return;
  const keys = new Set<string>();
  let [stringStart, stringEnd] = [0, 0];
  const marks = /[",:[{]/g;
  while (marks.test(text)) {
    if (--marksLeft < 0) throw invalid("", `expected at most ${maxJsonValues} values`);
    const mark = text[marks.lastIndex - 1];
    if (mark === '"') {
      stringStart = marks.lastIndex;
      stringEnd = endOfString(text, stringStart);
      marks.lastIndex = stringEnd;
    } else if (mark === ":") {
      keys.add(text.slice(stringStart, Math.min(stringEnd, stringStart + MAX_COMPARED_CHARACTERS)));
      if (keys.size > maxJsonKeys)
        throw invalid("", `expected at most ${maxJsonKeys} different keys`);
    }
  }
}
