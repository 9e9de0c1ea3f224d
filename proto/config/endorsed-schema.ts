import { z } from "zod";
import { isJsonObject } from "../support/json.ts";
import { name } from "./fields.ts";

/** A reader's answer under `schema` may steer one call to one of `tools`. */
export const endorsedSchema = z.strictObject({
  schema: z
    .record(z.string(), z.unknown())
    .refine(
      isClosed,
      "expected an object whose properties are all enums, booleans, or numbers with a minimum " +
        "and a maximum",
    )
    .describe("An object of enums, booleans and bounded numbers."),
  tools: z.array(name).min(1).describe("The tools that it may steer."),
});

/** Whoever steers the reader can then choose only among values that the operator has seen. */
function isClosed({ type, properties, additionalProperties }: Record<string, unknown>): boolean {
  if (type !== "object" || !isJsonObject(properties) || additionalProperties) return false;
  return Object.values(properties).every(isBounded);
}

function isBounded(field: unknown): boolean {
  if (!isJsonObject(field)) return false;
  if (Array.isArray(field.enum) || "const" in field) return true;
  // Pydantic and zod write a nullable field as alternatives.
  const branches = field.anyOf ?? field.oneOf;
  if (Array.isArray(branches) && branches.length > 0 && branches.every(isBounded)) return true;

  const has = (...keywords: string[]): boolean =>
    keywords.some((key) => Number.isFinite(field[key]));
  const hasBounds = has("minimum", "exclusiveMinimum") && has("maximum", "exclusiveMaximum");
  const closedTypes: unknown[] = ["null", "boolean", ...(hasBounds ? ["number", "integer"] : [])];
  const types = [field.type].flat();
  return types.length > 0 && types.every((type) => closedTypes.includes(type));
}
