import { z } from "zod";
import { formatPath } from "../../proto/config/mistake.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import { GatewayError, unsupported } from "../core/errors.ts";
import type { JsonObject } from "../core/request.ts";
import { parseSparse } from "./sparse-parse.ts";

const MAX_PARAM_LENGTH = 128;

/** An optional field, where null means absent. */
export function optional<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodType<z.output<Schema> | undefined> {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** An object that is passed on as the caller wrote it, such as a JSON Schema. */
export const freeObject = z.custom<JsonObject>(isJsonObject, "expected an object");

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
        const { data, error } = parseSparse(item, value);
        const issue = error?.issues[0];
        if (issue) {
          context.addIssue({
            code: "custom",
            message: issue.message,
            path: [index, ...issue.path],
          });
          return z.NEVER;
        }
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
  const result = parseSparse(schema, input);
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
  itemOf: (text: string) => object,
): z.ZodType<z.output<Schema>[]> {
  return z.preprocess(
    (value) => (typeof value === "string" ? [itemOf(value)] : value),
    listOf(item),
  );
}

/** Refuses the first of these fields that is in use, with its reason. */
export function refuseFields(body: JsonObject, reasons: Readonly<Record<string, string>>): void {
  for (const [name, reason] of Object.entries(reasons)) {
    const value = body[name];
    const isUsed = Array.isArray(value) ? value.length > 0 : Boolean(value);
    if (isUsed) throw unsupported(name, reason);
  }
}

/** Refuses tools that a server would have to run, before their other fields are looked at. */
export function refuseOtherTools(tools: unknown, ownType: string): void {
  if (!Array.isArray(tools)) return;
  const index = tools.findIndex((tool) => isJsonObject(tool) && (tool.type ?? ownType) !== ownType);
  if (index === -1) return;
  throw unsupported(
    `tools[${index}].type`,
    `must be ${ownType}. The gateway runs no tools: describe this one with a JSON schema, and ` +
      "run it in the client",
  );
}
