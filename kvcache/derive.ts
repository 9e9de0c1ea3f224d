import { createHmac } from "node:crypto";
import { LRUCache } from "lru-cache";

export type Field = string | undefined;

/** Length-prefixes each field, so that `ab`+`c` differs from `a`+`bc`, and absent from empty. */
export function encodeFields(fields: readonly Field[]): Buffer {
  // UTF-8 would turn every unpaired surrogate into the same replacement character.
  return Buffer.from(fieldsText(fields), "utf16le");
}

function fieldsText(fields: readonly Field[]): string {
  let text = "";
  for (const field of fields) text += field === undefined ? "-" : `${field.length}:${field}`;
  return text;
}

/** A keyed hash of `fields`, in hex. Values derived for different purposes are unrelated. */
export function derive(secret: string, purpose: string, fields: readonly Field[]): string {
  return createHmac("sha256", secret)
    .update(encodeFields([purpose, ...fields]))
    .digest("hex");
}

const CHARACTERS_PER_UPDATE = 16_384;

/** `derive` with `last` after `fields`. It makes no whole copy of `last`, which may be megabytes. */
export function deriveWithLong(
  secret: string,
  purpose: string,
  fields: readonly Field[],
  last: string,
): string {
  const hmac = createHmac("sha256", secret).update(encodeFields([purpose, ...fields]));
  hmac.update(`${last.length}:`, "utf16le");
  for (let at = 0; at < last.length; at += CHARACTERS_PER_UPDATE) {
    hmac.update(last.slice(at, at + CHARACTERS_PER_UPDATE), "utf16le");
  }
  return hmac.digest("hex");
}

const MAX_REMEMBERED_CHARACTERS = 512;
const remembered = new LRUCache<string, string>({ max: 16_384 });

/** `derive`, remembered. Its speed shows who has been here, so `fields` must be one domain's own. */
export function deriveOften(secret: string, purpose: string, fields: readonly Field[]): string {
  const key = fieldsText([secret, purpose, ...fields]);
  let value = remembered.get(key);
  if (value === undefined) {
    value = derive(secret, purpose, fields);
    if (key.length <= MAX_REMEMBERED_CHARACTERS) remembered.set(key, value);
  }
  return value;
}
