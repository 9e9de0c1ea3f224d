import { createHmac } from "node:crypto";

export type Field = string | undefined;

/** Length-prefixes each field, so that `ab`+`c` differs from `a`+`bc`, and absent from empty. */
export function encodeFields(fields: readonly Field[]): Buffer {
  let text = "";
  for (const field of fields) text += field === undefined ? "-" : `${field.length}:${field}`;
  // UTF-8 would turn every unpaired surrogate into the same replacement character.
  return Buffer.from(text, "utf16le");
}

/** A keyed hash of `fields`, in hex. Values derived for different purposes are unrelated. */
export function derive(secret: string, purpose: string, fields: readonly Field[]): string {
  return createHmac("sha256", secret)
    .update(encodeFields([purpose, ...fields]))
    .digest("hex");
}
