import type { Limits } from "../../../proto/config/limits.ts";
import { invalid } from "../../apis/fields.ts";
import type { GatewayError } from "../../core/errors.ts";
import type { JsonObject } from "../../core/request.ts";

/** Bounds the work that everything after parsing does on a body, whatever fields it has. */
export function checkJsonBounds(body: JsonObject, limits: Limits): void {
  const { maxJsonDepth, maxJsonValues, maxJsonKeys } = limits;
  let valuesLeft = maxJsonValues;
  const visit = (value: unknown, depth: number, field: string): void => {
    if (--valuesLeft < 0) throw invalid(field, `the body has more than ${maxJsonValues} values`);
    if (typeof value !== "object" || value === null) return;
    if (depth > maxJsonDepth) throw invalid(field, `nested more than ${maxJsonDepth} levels deep`);
    const children = Array.isArray(value) ? value : Object.values(value);
    if (children !== value && children.length > maxJsonKeys) throw tooManyKeys(field, limits);
    for (const child of children) visit(child, depth + 1, field);
  };
  const fields = Object.keys(body);
  if (fields.length > maxJsonKeys) throw tooManyKeys("", limits);
  for (const field of fields) visit(body[field], 1, field);
}

/** Below this, the worst text parses in a few milliseconds. */
const SCANNED_FROM_CHARACTERS = 512 * 1024;

/** Refuses a large text of millions of tiny values before parsing makes an object of each. */
export function checkJsonText(text: string, limits: Limits): void {
  if (text.length < SCANNED_FROM_CHARACTERS) return;
  // A value brings at most a comma, a pair of brackets, a key and its colon with it.
  let marksLeft = 6 * limits.maxJsonValues;
  const outerKeyCounts: number[] = [];
  let keyCount = 0;
  const marks = /[",:[{}]/g;
  while (marks.test(text)) {
    const mark = text[marks.lastIndex - 1];
    if (--marksLeft < 0) throw invalid("", `expected at most ${limits.maxJsonValues} values`);
    if (mark === '"') marks.lastIndex = endOfString(text, marks.lastIndex);
    if (mark === "{") outerKeyCounts.push(keyCount);
    if (mark === "{" || mark === "}") keyCount = mark === "{" ? 0 : (outerKeyCounts.pop() ?? 0);
    if (mark === ":" && ++keyCount > limits.maxJsonKeys) throw tooManyKeys("", limits);
  }
}

function tooManyKeys(field: string, { maxJsonKeys }: Limits): GatewayError {
  return invalid(field, `an object has more than ${maxJsonKeys} keys`);
}

function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}
