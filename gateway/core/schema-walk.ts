import { canonicalJson, isJsonObject } from "../../proto/support/json.ts";
import type { JsonObject } from "./request.ts";

/** `value`: it alone describes a value. `part`: it describes one together with its parent. */
export type Position = "value" | "part";

export type Rewrite = (schema: JsonObject, position: Position) => JsonObject;

const keywords = (text: string, position: Position): [string, Position][] =>
  text.split(" ").map((keyword) => [keyword, position]);

/** Keywords that hold a schema, or a list of them. */
const HOLDERS = new Map([
  ...keywords("items prefixItems additionalItems unevaluatedItems", "value"),
  ...keywords("additionalProperties unevaluatedProperties", "value"),
  ...keywords("allOf anyOf oneOf not if then else contains propertyNames", "part"),
]);

/** Keywords that hold schemas by name. */
const TABLES = new Map([
  ...keywords("properties patternProperties", "value"),
  ...keywords("$defs definitions dependentSchemas dependencies", "part"),
]);

const ANNOTATIONS = new Set(["$schema", "$comment", "title", "description", "examples"]);

/** A copy of a JSON Schema with `rewrite` applied to every schema in it, innermost first. */
export function rewriteSchema(
  schema: JsonObject,
  rewrite: Rewrite,
  position: Position = "value",
): JsonObject {
  const child = (value: unknown, at: Position): unknown => {
    if (Array.isArray(value)) return value.map((item) => child(item, at));
    return isJsonObject(value) ? rewriteSchema(value, rewrite, at) : value;
  };
  const entries = Object.entries(schema).map(([keyword, value]) => {
    const [holds, lists] = [HOLDERS.get(keyword), TABLES.get(keyword)];
    if (holds) return [keyword, child(value, holds)];
    if (!lists || !isJsonObject(value)) return [keyword, value];
    const rows = Object.entries(value).map(([name, item]) => [name, child(item, lists)]);
    return [keyword, Object.fromEntries(rows)];
  });
  return rewrite(Object.fromEntries(entries), position);
}

export function without(schema: JsonObject, dropped: ReadonlySet<string>): JsonObject {
  return Object.fromEntries(Object.entries(schema).filter(([keyword]) => !dropped.has(keyword)));
}

/** The same text for two schemas that differ only in their annotations and the order of keys. */
export function essenceOf(schema: JsonObject): string {
  const bare = rewriteSchema(schema, (node) => ({
    ...without(node, ANNOTATIONS),
    required: Array.isArray(node.required) ? node.required.toSorted() : node.required,
    // A reader's objects are closed whether or not the schema says so.
    additionalProperties: node.additionalProperties || undefined,
  }));
  return canonicalJson(bare);
}
