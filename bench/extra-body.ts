import { z } from "zod";
import { InputError } from "../proto/input/input-error.ts";

export type ExtraBody = Readonly<Record<string, unknown>>;

/** The value of `--extra-body`. */
export function extraBodyOf(json = "{}"): ExtraBody {
  try {
    return z.record(z.string(), z.unknown()).parse(JSON.parse(json));
  } catch {
    throw new InputError("--extra-body must be a JSON object");
  }
}

/** A request's fields with the extra ones added. An extra field that is null removes one. */
export function withExtraBody(fields: object, extraBody: ExtraBody): object {
  const entries = Object.entries({ ...fields, ...extraBody });
  return Object.fromEntries(entries.filter(([, value]) => value !== null));
}
