import type { z } from "zod";
import { checked } from "../../proto/input/checked.ts";
import { readJsonFile } from "../../proto/input/text-file.ts";

const MAX_MODEL_JSON_BYTES = 256 * 1024 * 1024;

/** Reads one of a model folder's JSON files, naming the file and key if it has the wrong shape. */
export function readModelJson<Schema extends z.ZodType>(
  path: string,
  schema: Schema,
): z.output<Schema> {
  return checked(schema, readJsonFile(path, MAX_MODEL_JSON_BYTES), path);
}
