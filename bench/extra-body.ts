import { InputError } from "../proto/input/input-error.ts";
import { isJsonObject, parseJson } from "../proto/support/json.ts";

export type ExtraBody = Readonly<Record<string, unknown>>;

export function extraBodyOf(json = "{}", flag = "--extra-body"): ExtraBody {
  const body = parseJson(json);
  if (isJsonObject(body)) return body;
  throw new InputError(`${flag} must be a JSON object`);
}

/** A request's fields with the extra ones added. An extra field that is null removes one. */
export function withExtraBody(fields: object, extraBody: ExtraBody): object {
  const entries = Object.entries({ ...fields, ...extraBody });
  return Object.fromEntries(entries.filter(([, value]) => value !== null));
}
