import type { Label } from "./label.ts";

/** Something that hands a value on: a prompt to a model, or a call to a tool. */
export interface Operation {
  readonly recipients: readonly string[];
  /** The ids of the sources that may have influenced it. */
  readonly accepts: "any" | readonly string[];
}

/** The check that an operation on a value with this label fails, if any. */
export function failedCheck(
  { sources, readers }: Label,
  { recipients, accepts }: Operation,
): "release" | "evidence" | undefined {
  if (readers && !recipients.every((recipient) => readers.includes(recipient))) return "release";
  if (accepts !== "any" && !sources.every(({ id }) => accepts.includes(id))) return "evidence";
  return undefined;
}
