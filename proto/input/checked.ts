import type { z } from "zod";
import { formatPath } from "../config/mistake.ts";
import { InputError } from "./input-error.ts";

/** Parses data from a file, or throws `at: key: problem` for the first thing wrong with it. */
export function checked<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  at: string,
): z.output<Schema> {
  const result = schema.safeParse(input);
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new InputError(
    [at, formatPath(issue?.path ?? []), issue?.message].filter(Boolean).join(": "),
  );
}
