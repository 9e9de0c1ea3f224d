import type { Limits } from "../../proto/config/limits.ts";
import { invalid } from "../apis/fields.ts";
import type { JsonObject } from "../request.ts";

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
