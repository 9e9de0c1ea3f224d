import type { Limits } from "../../../proto/config/limits.ts";
import { invalid } from "../../apis/fields.ts";
import { endOfString } from "../../core/json-scan.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";

/** `{}` takes 64 bytes once parsed, and memory may be about three times what is counted. */
const COUNTED_BYTES_PER_VALUE = 32;
/** A key that is a small number gives its object a list with that many places. */
const COUNTED_BYTES_PER_INDEX = 96;
/** Any open request takes more than this. */
const UNCOUNTED_BYTES = 8192;

/** Bounds the work that everything after parsing does on a body, and gives the bytes that its values count for. */
export function checkJsonBounds(body: JsonObject, { maxJsonDepth, maxJsonValues }: Limits): number {
  let valuesLeft = maxJsonValues;
  let indexCount = 0;
  const visit = (value: unknown, depth: number, field: string): void => {
    if (--valuesLeft < 0) throw invalid(field, `the body has more than ${maxJsonValues} values`);
    if (typeof value !== "object" || value === null) return;
    if (depth > maxJsonDepth) throw invalid(field, `nested more than ${maxJsonDepth} levels deep`);
    if (Array.isArray(value)) {
      for (const item of value) visit(item, depth + 1, field);
      return;
    }
    for (const key in value) {
      if (isDigit(key.charCodeAt(0))) indexCount++;
      visit((value as JsonObject)[key], depth + 1, field);
    }
  };
  for (const field of Object.keys(body)) visit(body[field], 1, field);
  const valueCount = maxJsonValues - valuesLeft;
  return valueCount * COUNTED_BYTES_PER_VALUE + indexCount * COUNTED_BYTES_PER_INDEX;
}

function isDigit(code: number): boolean {
  return code >= 0x30 && code <= 0x39;
}

/** Tiny values take far more memory than their text, which `account` has counted already. */
export function countValues(account: ByteAccount, valueBytes: number, bodyBytes: number): void {
  const addedBytes = valueBytes - UNCOUNTED_BYTES - bodyBytes;
  if (addedBytes > 0) account.add(addedBytes);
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
