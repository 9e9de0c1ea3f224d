import type { z } from "zod";
import { MIN_KEY_LENGTH } from "./fields.ts";

export const MAX_REPORTED_MISTAKES = 20;

export type KeyPath = readonly PropertyKey[];

/** Something wrong at one place in a config. The message never repeats a value: it may be secret. */
export interface Mistake {
  readonly path: KeyPath;
  readonly message: string;
}

/** Writes a path as `keys[0].tenant`. */
export function formatPath(path: KeyPath): string {
  return path
    .map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`))
    .join("")
    .replace(/^\./, "");
}

/** Needs issues that were parsed with `reportInput`. */
export function mistakesOf(issue: z.core.$ZodIssue): Mistake[] {
  if (issue.code === "unrecognized_keys") {
    return issue.keys.map((key) =>
      mayBeSecret(key, issue.input?.[key])
        ? {
            path: issue.path,
            message: "a field has no value; it may lack the space after its colon",
          }
        : { path: [...issue.path, key], message: "unknown key" },
    );
  }
  let message = issue.message.replace(/^Invalid (input|option): /, "");
  if (issue.code === "invalid_type" && issue.input === undefined) {
    message = "this key is required";
  } else if (issue.code === "invalid_type" && issue.input === null) {
    message = "this key has no value";
  } else if (/^expected string, received (number|boolean)/.test(message)) {
    message = "expected text; put the value in quotes";
  }
  return [{ path: issue.path, message }];
}

/** YAML reads `{ key:SECRET }`, and `{ SECRET }`, as a field of that name with no value. */
function mayBeSecret(field: string, value: unknown): boolean {
  return value === null && field.length >= MIN_KEY_LENGTH;
}

export function formatMistake({ path, message }: Mistake): string {
  return `${formatPath(path)}: ${message}`;
}
