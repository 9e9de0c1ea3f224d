import { z } from "zod";
import { isJsonObject } from "../../proto/support/json.ts";

interface Field {
  readonly name: string;
  readonly schema: z.ZodType;
  /** Leaving it out gives nothing, and no error. */
  readonly isOptional: boolean;
}

const fieldsBySchema = new WeakMap<z.ZodType, readonly Field[]>();

/**
 * `schema.safeParse`, but quick for an object that has few of its many optional fields, as nearly
 * every request and message does. Whatever is wrong is left to the schema itself to describe.
 */
export function parseSparse<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
): z.ZodSafeParseResult<z.output<Schema>> {
  const fields = fieldsOf(schema);
  if (fields.length === 0 || !isJsonObject(input)) return schema.safeParse(input);

  const data: Record<string, unknown> = {};
  for (const field of fields) {
    const value = input[field.name];
    if (value === undefined && field.isOptional) continue;
    const parsed = field.schema.safeParse(value);
    if (!parsed.success) return schema.safeParse(input);
    data[field.name] = parsed.data;
  }
  return { success: true, data: data as z.output<Schema> };
}

/** None for a schema that is more than a list of fields. */
function fieldsOf(schema: z.ZodType): readonly Field[] {
  let fields = fieldsBySchema.get(schema);
  if (fields === undefined) {
    const isPlain =
      schema instanceof z.ZodObject && !schema.def.catchall && !schema.def.checks?.length;
    fields = Object.entries<z.ZodType>(isPlain ? schema.shape : {}).map(([name, field]) => {
      const absent = field.safeParse(undefined);
      return { name, schema: field, isOptional: absent.success && absent.data === undefined };
    });
    fieldsBySchema.set(schema, fields);
  }
  return fields;
}
