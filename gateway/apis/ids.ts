import { randomBytes } from "node:crypto";

const ID_DIGITS = 32;
const IDS_PER_DRAW = 128;

let digits = "";

/** An id for a reply or a part of one. Nothing is stored under it. */
export function freshId(prefix: string): string {
  digits ||= randomBytes((IDS_PER_DRAW * ID_DIGITS) / 2).toString("hex");
  const id = prefix + digits.slice(0, ID_DIGITS);
  digits = digits.slice(ID_DIGITS);
  return id;
}
