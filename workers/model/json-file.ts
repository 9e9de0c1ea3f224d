import type { z } from "zod";
import { InputError } from "../../proto/input-error.ts";
import { readJsonFile } from "../../proto/text-file.ts";

const MAX_MODEL_JSON_BYTES = 256 * 1024 * 1024;

/** Reads one of a model folder's JSON files, naming the file and key if it has the wrong shape. */
export function readModelJson<Schema extends z.ZodType>(
  path: string,
  schema: Schema,
): z.output<Schema> {
  const result = schema.safeParse(readJsonFile(path, MAX_MODEL_JSON_BYTES));
  if (result.success) return result.data;
  const problems = result.error.issues.map((issue) => `${issue.path.join(".")}: ${issue.message}`);
  throw new InputError(`${path}: ${problems.join("; ")}`);
}
