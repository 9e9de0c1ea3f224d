// `npm run generate` runs this to write kvfence.schema.json.
import { z } from "zod";
import { configSchema } from "./schema.ts";

type JsonSchema = z.core.JSONSchema.BaseSchema;

const TEXT_WITH_VARIABLE: JsonSchema = { type: "string", pattern: "\\$\\{[A-Za-z_]\\w*\\}" };

/** Rewrites `schema` in place so that it accepts `alternative` too. */
function alsoAccept(schema: JsonSchema, alternative: JsonSchema): void {
  const { default: fallback, description, ...original } = schema;
  for (const key of Object.keys(original)) delete schema[key];
  Object.assign(schema, { anyOf: [original, alternative], default: fallback, description });
}

/** An editor sees `${NAME}`, where the gateway checks the variable's value. */
function couldRefuseVariable(schema: JsonSchema): boolean {
  const { type, pattern, minLength = 0 } = schema;
  return type === "string" && (pattern !== undefined || minLength > 1 || schema.enum !== undefined);
}

/** Zod describes a replica only after its short form, a bare URL, has been expanded. */
function isReplica({ properties }: JsonSchema, path: readonly PropertyKey[]): boolean {
  return properties?.url !== undefined && path.includes("urls");
}

const { $schema, ...schema } = z.toJSONSchema(configSchema, {
  io: "input",
  // The newest draft that every common editor reads.
  target: "draft-7",
  override({ jsonSchema, path }) {
    // JSON Schema has no flags, so this pattern loses its `i` in the conversion.
    if (jsonSchema.pattern === "^[0-9a-f]{64}$") jsonSchema.pattern = "^[0-9a-fA-F]{64}$";
    // Each comes with a pattern that says the same, and strict validators refuse formats that they lack.
    delete jsonSchema.format;
    if (couldRefuseVariable(jsonSchema)) alsoAccept(jsonSchema, TEXT_WITH_VARIABLE);
    else if (isReplica(jsonSchema, path)) alsoAccept(jsonSchema, { type: "string" });
  },
});

console.log(JSON.stringify({ $schema, title: "kvfence configuration", ...schema }, null, 2));
