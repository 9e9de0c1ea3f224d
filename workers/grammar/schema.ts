import { isJsonObject } from "../../proto/support/json.ts";
import { NUMBER_BOUNDS, type NumberBounds } from "./number-range.ts";
import { schemaRefusal } from "./schema-refusal.ts";
import type { LengthBounds } from "./string-lengths.ts";

type Schema = Record<string, unknown>;

/** Each method writes a grammar rule, and returns a `const` value that stands for it in a schema. */
export interface OwnRules {
  forString(bounds: LengthBounds): string;
  forNumber(bounds: NumberBounds, isInteger: boolean): string;
}

const MAX_DEPTH = 32;
const MAPS = ["properties", "patternProperties", "$defs", "definitions"];
const LISTS = ["anyOf", "oneOf", "allOf", "prefixItems"];
const SINGLES = ["items", "additionalProperties", "propertyNames"];
/** The library reads these in place of `type`. */
const OVERRIDES = ["$ref", "const", "enum", "anyOf", "oneOf", "allOf"];
const ASSERTIONS = [...NUMBER_BOUNDS, "minLength", "maxLength", "pattern", "enum", "properties"];
const LOOKAROUND = /\(\?<?[=!]/;
const OWN_TYPES = ["string", "integer", "number"];
const KNOWN_FORMATS = /^(date|time|date-time|duration|email|hostname|ipv[46]|uuid|uri)$/;

/** Checks a schema, and rewrites the parts that the library gets wrong or is slow on. */
export function prepareSchema(value: unknown, rules: OwnRules, depth = 0): unknown {
  if (!isJsonObject(value)) return value;
  if (depth > MAX_DEPTH) throw schemaRefusal(`it is nested more than ${MAX_DEPTH} deep`);
  checkKeywords(value);

  const schema = inLibraryDialect(value);
  const prepare = (child: unknown): unknown => prepareSchema(child, rules, depth + 1);
  for (const [keyword, child] of Object.entries(schema)) {
    if (SINGLES.includes(keyword)) schema[keyword] = prepare(child);
    if (LISTS.includes(keyword) && Array.isArray(child)) schema[keyword] = child.map(prepare);
    if (MAPS.includes(keyword) && isJsonObject(child)) {
      const entries = Object.entries(child).map(([name, member]) => [name, prepare(member)]);
      schema[keyword] = Object.fromEntries(entries);
    }
  }
  if (isJsonObject(schema.properties)) checkPropertyNames(Object.keys(schema.properties));
  return OVERRIDES.some((keyword) => keyword in schema) ? schema : withOwnRules(schema, rules);
}

/** Refuses keywords that the library would silently read as "any value". */
function checkKeywords(schema: Schema): void {
  if ("$ref" in schema && !/^#(\/|$)/.test(String(schema.$ref))) {
    throw schemaRefusal("a $ref must be a JSON pointer into the same schema");
  }
  if ("$ref" in schema && ASSERTIONS.some((keyword) => keyword in schema)) {
    throw schemaRefusal("bounds, patterns and properties cannot stand beside a $ref");
  }
  if ("not" in schema || "if" in schema) throw schemaRefusal("not and if are not supported");
  if (Array.isArray(schema.allOf) && schema.allOf.length > 1) {
    throw schemaRefusal("allOf is supported with one member only");
  }
}

/** The library copies names into its grammar without escaping them. */
function checkPropertyNames(names: readonly string[]): void {
  if (names.some((name) => JSON.stringify(name) !== `"${name}"`)) {
    throw schemaRefusal("a property's name has a quote, a backslash or a control character");
  }
}

function inLibraryDialect(original: Schema): Schema {
  const { $schema: _, ...schema } = original;
  if (Array.isArray(schema.items)) {
    schema.prefixItems = schema.items;
    schema.items = schema.additionalItems ?? false;
  }
  // Given both, the library obeys only the format. The pattern is stricter, so keep it if it is usable.
  if (typeof schema.pattern === "string" && !LOOKAROUND.test(schema.pattern)) delete schema.format;
  // Zod writes this for every record, and it makes the library forget the values' schema.
  if (JSON.stringify(schema.propertyNames) === '{"type":"string"}') delete schema.propertyNames;

  // The library leaves out a required property that has no schema.
  if (Array.isArray(schema.required) && schema.required.length > 0) {
    const properties = isJsonObject(schema.properties) ? schema.properties : {};
    const undeclared = schema.required
      .filter((name) => !Object.hasOwn(properties, String(name)))
      .map((name) => [name, schema.additionalProperties || {}]);
    schema.properties = { ...properties, ...Object.fromEntries(undeclared) };
  }
  return schema;
}

function withOwnRules(schema: Schema, rules: OwnRules): Schema {
  const { type, minLength, maxLength, $defs, definitions, ...rest } = schema;
  const kept = { $defs, definitions };
  // Split a list of types only if we must: each gets a copy, so nested nullable objects would double.
  if (Array.isArray(type) && type.some((one) => OWN_TYPES.includes(one))) {
    const anyOf = type.map((one) => {
      return withOwnRules({ ...rest, minLength, maxLength, type: String(one) }, rules);
    });
    return { ...kept, anyOf };
  }

  const hasLength = minLength !== undefined || maxLength !== undefined;
  const hasShape = "pattern" in schema || KNOWN_FORMATS.test(String(schema.format));
  if (type === "string" && hasLength && !hasShape) {
    return { ...kept, const: rules.forString(lengthBounds(minLength, maxLength)) };
  }

  const bounds = NUMBER_BOUNDS.filter((name) => name in schema).map((name) => [name, schema[name]]);
  if (type === "integer" || (type === "number" && bounds.length > 0)) {
    if (bounds.some(([, bound]) => typeof bound !== "number")) {
      throw schemaRefusal("a bound is not a number");
    }
    return { ...kept, const: rules.forNumber(Object.fromEntries(bounds), type === "integer") };
  }
  return { ...kept, ...rest, type };
}

function lengthBounds(min: unknown = 0, max: unknown = Number.MAX_SAFE_INTEGER): LengthBounds {
  if (typeof min === "number" && typeof max === "number") {
    const bounds = { min: Math.max(0, Math.ceil(min)), max: Math.floor(max) };
    if (bounds.min <= bounds.max) return bounds;
  }
  throw schemaRefusal("no string fits its minLength and maxLength");
}
