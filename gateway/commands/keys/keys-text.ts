// Edits are made in the text, so that all else in the file stays as it is, mistakes included.
import { dump } from "js-yaml";
import { isUnreadable, type List, type ListItem } from "../../../proto/config/list-reader.ts";

/** Gives each item, in the file's order, a `disabled`. It comes first, where no cut can lose it. */
export function withDisabledSet(text: string, items: readonly ListItem[], value: boolean): string {
  const lineEnd = lineEndOf(text);
  const parts: string[] = [];
  let copiedTo = 0;
  const splice = (from: number, to: number, inserted: string): void => {
    parts.push(text.slice(copiedTo, from), inserted);
    copiedTo = to;
  };
  for (const { origin, content } of items) {
    if (isUnreadable(content) || content.style === undefined) continue;
    const start = origin + content.start;
    if (content.disabledAt !== undefined) {
      splice(start + content.disabledAt[0], start + content.disabledAt[1], String(value));
    } else if (content.style === "flow") {
      const [, space = "", quote = ""] = /^\{(\s*)("?)/.exec(text.slice(start)) ?? [];
      splice(start + 1, start + 1, `${space}${quote}disabled${quote}: ${value},`);
    } else {
      const indent = " ".repeat(start - text.lastIndexOf(lineEnd.slice(-1), start) - 1);
      splice(start, start, `disabled: ${value}${lineEnd}${indent}`);
    }
  }
  return parts.join("") + text.slice(copiedTo);
}

export function withEntryAdded(
  text: string,
  { layout, items }: List,
  fields: Record<string, unknown>,
  isJson: boolean,
): string {
  const lineEnd = lineEndOf(text);
  const { closingAt, pieces } = layout;
  const json = `  ${JSON.stringify(fields)}`;
  if (closingAt !== undefined && (isJson || items.length > 0)) {
    const lastAt = pieces.at(-1)?.offset ?? closingAt;
    const end = items.length > 0 ? endOfEntry(text, lastAt, closingAt) : closingAt;
    const rest = items.length > 0 ? text.slice(end) : lineEnd + text.slice(end);
    return `${text.slice(0, end)}${items.length > 0 ? "," : ""}${lineEnd}${json}${rest}`;
  }
  if (isJson && text.trim() === "") return ["[", json, "]", ""].join(lineEnd);

  const kept = closingAt === undefined ? text : text.replace(/^([^#\n]*)\[\s*\]\s*/m, "$1");
  const indent = /^ */.exec(pieces[0]?.text ?? "")?.[0];
  const options = {
    flowLevel: 0,
    lineWidth: -1,
    flowBracketPadding: true,
    quoteStyle: "double",
  } as const;
  const line = `${indent}- ${dump(fields, options).trimEnd()}${lineEnd}`;
  return kept === "" || /[\r\n]$/.test(kept.slice(-1)) ? kept + line : kept + lineEnd + line;
}

/** Just after its brace, which a comma or a comment may follow. */
function endOfEntry(text: string, start: number, closingAt: number): number {
  const match = /\}(?=[\s,]*(?:#.*[\s,]*)*$)/.exec(text.slice(start, closingAt));
  return match ? start + match.index + 1 : closingAt;
}

function lineEndOf(text: string): string {
  return /\r\n?|\n/.exec(text)?.[0] ?? "\n";
}
