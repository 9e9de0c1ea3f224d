import { z } from "zod";
import { formatPath } from "../../proto/config/mistake.ts";
import { GatewayError } from "../errors.ts";
import type { JsonObject } from "../request.ts";

/** Real schemas nest a dozen levels. Far deeper ones overflow the stack of whatever walks them. */
const MAX_JSON_DEPTH = 64;
const MAX_PARAM_LENGTH = 128;

/** An optional field, where null means absent. */
export function optional<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodType<z.output<Schema> | undefined> {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** An object that is passed on as the caller wrote it, such as a JSON Schema. */
export const freeObject = z
  .custom<JsonObject>(isJsonObject, "expected an object")
  .refine((value) => isShallow(value), `nested more than ${MAX_JSON_DEPTH} levels deep`);

export function isJsonObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isShallow(value: unknown, depthLeft: number = MAX_JSON_DEPTH): boolean {
  if (typeof value !== "object" || value === null) return true;
  return depthLeft > 0 && Object.values(value).every((child) => isShallow(child, depthLeft - 1));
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
  const param = formatPath(issue?.path ?? []).slice(0, MAX_PARAM_LENGTH);
  throw invalid(param, problem.endsWith("received undefined") ? "this field is required" : problem);
}

export function invalid(param: string, problem: string): GatewayError {
  return new GatewayError("invalid_request", `${param || "The body"}: ${problem}.`, {
    param: param || undefined,
  });
}
