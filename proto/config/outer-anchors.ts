import { isJsonObject } from "../support/json.ts";
import { parseValue } from "./yaml.ts";

const ANCHOR = /(?<![^\s[{,])&([^\s,[\]{}]+)/g;
const ALIAS = /(?<![^\s[{,])\*([^\s,[\]{}]+)/g;

/**
 * Writes out each alias in `section` whose anchor is in the text `above` it. Each anchor is read from
 * its own lines, so that a syntax error elsewhere does not hide it.
 */
export function withOuterAnchors(section: string, above: string): string {
  const values = new Map<string, string>();
  const lines = above.split(/\r?\n/);
  for (const [index, line] of lines.entries()) {
    if (line.trimStart().startsWith("#")) continue;
    for (const name of anchorsIn(line)) {
      const block = writtenOut(blockAt(lines, index), values);
      const { value } = Object(parseValue(`block:\n${block}\nvalue: *${name}`));
      if (fitsInKeys(value)) values.set(name, JSON.stringify(value));
      else values.delete(name);
    }
  }
  return writtenOut(section, values);
}

function anchorsIn(text: string): string[] {
  return Array.from(text.matchAll(ANCHOR), ([, name = ""]) => name);
}

function writtenOut(text: string, values: ReadonlyMap<string, string>): string {
  const own = new Set(anchorsIn(text));
  return text.replace(ALIAS, (alias, name) =>
    own.has(name) ? alias : (values.get(name) ?? alias),
  );
}

/** A line and those that lie inside it, indented by one more space. */
function blockAt(lines: readonly string[], first: number): string {
  const indent = lines[first]?.search(/\S/) ?? 0;
  const isInside = (line: string): boolean =>
    /^\s*(?:$|[#}\]])/.test(line) || line.search(/\S/) > indent;
  let end = first + 1;
  while (end < lines.length && isInside(lines[end] ?? "")) end++;
  return lines.slice(first, end).join("\n").replace(/^/gm, " ");
}

/** A value, an entry or a list of entries. Aliases can make anything deeper endless. */
function fitsInKeys(value: unknown): boolean {
  const isScalar = (each: unknown): boolean => typeof each !== "object" && each !== undefined;
  const isEntry = (each: unknown): boolean =>
    isJsonObject(each) && Object.values(each).every(isScalar);
  return isScalar(value) || [value].flat().every(isEntry);
}
