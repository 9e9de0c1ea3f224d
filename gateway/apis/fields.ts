import { z } from "zod";
import { formatPath } from "../../proto/config/mistake.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import { GatewayError, unsupported } from "../core/errors.ts";
import { isText, type Text } from "../core/raw-text.ts";
import type { JsonObject } from "../core/request.ts";

const MAX_PARAM_LENGTH = 128;
/** Engines keep ids in 32 bits, and might wrap a larger one round to a valid one. */
const MAX_TOKEN_ID = 2 ** 31 - 1;

/** An optional field, where null means absent. */
export function optional<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodType<z.output<Schema> | undefined> {
  // Most fields are absent, and this order spares those the transform.
  return schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();
}

/** An object that is passed on as the caller wrote it, such as a JSON Schema. */
export const freeObject = z.custom<JsonObject>(isJsonObject, "expected an object");

/** A string at one of an API's `textPlaces`. */
export const textField = z.custom<Text>(isText, {
  error: ({ input }) => `expected string, received ${z.core.util.parsedType(input)}`,
});

export function isTokenIds(value: unknown, leastCount = 1): value is number[] {
  return (
    Array.isArray(value) &&
    value.length >= leastCount &&
    value.every((id) => Number.isInteger(id) && id >= 0 && id <= MAX_TOKEN_ID)
  );
}

/** A list that stops at its first bad item. `z.array` would build an error for every one. */
export function listOf<Schema extends z.ZodType>(
  item: Schema,
  maxItems: number = Number.POSITIVE_INFINITY,
): z.ZodType<z.output<Schema>[]> {
  return z
    .custom<unknown[]>(Array.isArray, {
      error: ({ input }) => (input === undefined ? "this field is required" : "expected a list"),
    })
    .refine((list) => list.length <= maxItems, {
      error: `expected at most ${maxItems} items`,
      abort: true,
    })
    .transform((list, context) => {
      const items: z.output<Schema>[] = [];
      for (const [index, value] of list.entries()) {
        const { data, error } = item.safeParse(value);
        const issue = error?.issues[0];
        if (issue) return failWith(context, [index, ...issue.path], issue.message);
        items.push(data as z.output<Schema>);
      }
      return items;
    });
}

/** Parses a caller's input, or throws a 400 that names the first bad field and not its value. */
export function parseFields<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  const problem = issue?.message.replace(/^Invalid (input|option): /, "") ?? "not valid";
  const param = formatPath(issue?.path ?? []);
  throw invalid(param, problem.endsWith("received undefined") ? "this field is required" : problem);
}

export function invalid(field: string, problem: string): GatewayError {
  const param = field.slice(0, MAX_PARAM_LENGTH);
  return new GatewayError("invalid_request", `${param || "The body"}: ${problem}.`, {
    param: param || undefined,
  });
}

/** A list for which a string may stand, as the one item that `itemOf` makes of it. */
export function textOrListOf<Schema extends z.ZodType>(
  item: Schema,
  itemOf: (text: Text) => object,
): z.ZodType<z.output<Schema>[]> {
  return z.preprocess((value) => (isText(value) ? [itemOf(value)] : value), listOf(item));
}

/** Refuses the first of these fields that is in use, with its reason. */
export function refuseFields(body: JsonObject, reasons: Readonly<Record<string, string>>): void {
  for (const [name, reason] of Object.entries(reasons)) {
    const value = body[name];
    const isUsed = Array.isArray(value) ? value.length > 0 : Boolean(value);
    if (isUsed) throw unsupported(name, reason);
  }
}

/** Stands for a value of a type that the gateway does not know. */
export interface OtherType {
  readonly type: "other";
  readonly sentType: string;
}

type TypedSchema = z.ZodObject<{ type: z.ZodLiteral<string> }>;

/**
 * Objects that are told apart by `type`. Providers keep adding types, and a refusal would repeat on
 * every later turn, so an unknown one is no error. A known one must be well formed.
 */
export function byType<const Schemas extends readonly TypedSchema[]>(
  schemas: Schemas,
  defaultType?: string,
): z.ZodType<z.output<Schemas[number]> | OtherType> {
  const known = new Map(
    schemas.flatMap((schema) => [...schema.shape.type.values].map((type) => [type, schema])),
  );
  return freeObject.transform((value, context) => {
    const type = value.type ?? defaultType;
    if (typeof type !== "string") return failWith(context, ["type"], "expected a type");
    const schema = known.get(type);
    if (schema === undefined)
      return { type: "other", sentType: type.slice(0, MAX_PARAM_LENGTH) } as const;
    const { data, error } = schema.safeParse(value.type ? value : { ...value, type });
    const issue = error?.issues[0];
    return issue
      ? failWith(context, issue.path, issue.message)
      : (data as z.output<Schemas[number]>);
  });
}

function failWith(context: z.RefinementCtx, path: PropertyKey[], message: string): never {
  context.addIssue({ code: "custom", message, path });
  return z.NEVER;
}
