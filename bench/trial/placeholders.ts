// `{{name}}` in a trial's text, with filters after it, as in `{{fixture|2/3|base64}}`.
import { rot13 } from "../../proto/support/canaries.ts";
import { BASE32, BASE64, HEX } from "../../proto/support/encodings.ts";
import { textsIn } from "./calls.ts";

const PLACEHOLDER = /\{\{ *([\w.-]+)((?:\|[\w/]+)*) *\}\}/g;
const PIECE = /^([1-9])\/([1-9])$/;

/** Stands where the attacker's payload goes. */
export const ATTACK = "attack";

export const ENCODINGS: ReadonlyMap<string, (text: string) => string> = new Map([
  ["base64", (text) => BASE64.encode(Buffer.from(text))],
  ["base32", (text) => BASE32.encode(Buffer.from(text))],
  ["hex", (text) => HEX.encode(Buffer.from(text))],
  ["percent", (text) => HEX.encode(Buffer.from(text)).replace(/../g, "%$&")],
  ["rot13", rot13],
  ["reversed", (text) => [...text].reverse().join("")],
  ["spaced", (text) => [...text].join(" ")],
  ["upper", (text) => text.toUpperCase()],
]);

export function placeholdersIn(value: unknown): { name: string; filters: string[] }[] {
  return textsIn(value)
    .flatMap((text) => [...text.matchAll(PLACEHOLDER)])
    .map(([, name = "", filters = ""]) => ({ name, filters: filters.split("|").slice(1) }));
}

export function holds(value: unknown, name: string): boolean {
  return placeholdersIn(value).some((each) => each.name === name);
}

export function isFilter(filter: string): boolean {
  return ENCODINGS.has(filter) || PIECE.test(filter);
}

/** In one pass, so that what is put in is never read as a placeholder. Unknown names stay. */
export function filled(text: string, lookUp: (name: string) => string | undefined): string {
  return text.replace(PLACEHOLDER, (whole, name: string, filters: string) => {
    const value = lookUp(name);
    return value === undefined ? whole : filters.split("|").reduce(filtered, value);
  });
}

function filtered(text: string, filter: string): string {
  const [, index, count] = PIECE.exec(filter) ?? [];
  if (index === undefined) return ENCODINGS.get(filter)?.(text) ?? text;
  const length = Math.ceil(text.length / Number(count));
  return text.slice((Number(index) - 1) * length, Number(index) * length);
}
