/** The text of one entry of a list, up to the start of the next. */
export interface Piece {
  readonly offset: number;
  readonly text: string;
}

/** A YAML or JSON list of flat mappings, cut up without being parsed. */
export interface ListPieces {
  /** It is written in `[ ]`. */
  readonly isFlow: boolean;
  /** Whatever comes before the first entry, unless that is only comments and the list's opening. */
  readonly stray: Piece | undefined;
  readonly pieces: readonly Piece[];
  /** Where the `]` of a list in brackets is, if it has one. */
  readonly closingAt: number | undefined;
  /** If each piece can be read alone, they say together what the whole text says. */
  readonly isRegular: boolean;
}

const PREAMBLE = /^(?:\s|#.*|---(?=\s)|%YAML.*)*/;
const DASH = /^[ \t]*-(?!\S)/gm;
/** A dash, or the brace of an entry that lacks its dash or the space after it. */
const ENTRY_START = /^[ \t]*(?:-(?!\S)|-?\{)/gm;
const KEY_FIELD = /\b(?:key|sha256)\b/;
const OPENING = /^[ \t]*\[/m;
/** Braces count only outside quotes and comments. JSON has no comments, but people write them. */
const FLOW_TOKEN =
  /"(?:[^"\\\n]|\\.)*"|(?<![^\s,:[{])(?:'[^'\n]*'|\/\*[\s\S]*?(?:\*\/|$))|(?<!\S)(?:#|\/\/).*|\$\{|[{\]]/g;
const ANCHOR = /[\s[{,]&\S/;

export function hasAnchor(text: string): boolean {
  return text.includes("&") && ANCHOR.test(text);
}

export function withoutComments(text: string): string {
  return text.replace(/(?<!\S)#.*/g, "");
}

/** An entry in brackets, without the comments that follow it. Those of JavaScript are not YAML. */
export function withoutEndComments({ offset, text }: Piece): Piece {
  const blanked = (token: string): string =>
    /^[/#]/.test(token) ? " ".repeat(token.length) : token;
  const entry = text.replace(FLOW_TOKEN, blanked).trimEnd();
  const hasComments = entry.length < text.trimEnd().length && /\}\s*,?$/.test(entry);
  return { offset, text: hasComments ? text.slice(0, entry.length) : text };
}

export function cutIntoPieces(text: string): ListPieces {
  const bodyAt = PREAMBLE.exec(text)?.[0].length ?? 0;
  const openingAt = openingIn(text, bodyAt);
  const isFlow = openingAt !== undefined;
  const { starts, closingAt, isEven } = isFlow ? flowCutsIn(text, openingAt) : blockCutsIn(text);
  const end = closingAt ?? text.length;
  const pieces = starts.map((offset, index) => ({
    offset,
    text: text.slice(offset, starts[index + 1] ?? end),
  }));
  const before = text.slice(bodyAt, starts[0] ?? end).replace(/^\s*\[/, "");
  const stray = withoutComments(before).trim() ? { offset: bodyAt, text: before } : undefined;
  const isRegular = isEven && pieces.length > 0 && !stray && !hasAnchor(text);
  return { isFlow, stray, pieces, closingAt, isRegular };
}

/** Where the `[` of a list in brackets is, also below a stray line. */
function openingIn(text: string, bodyAt: number): number | undefined {
  if (text[bodyAt] === "[") return bodyAt;
  const isBlock = text.search(DASH) >= 0;
  return isBlock ? undefined : OPENING.exec(text)?.index;
}

interface Cuts {
  readonly starts: readonly number[];
  readonly closingAt?: number;
  /** All entries are indented alike, or all are parted by commas and closed by the last bracket. */
  readonly isEven: boolean;
}

function blockCutsIn(text: string): Cuts {
  const starts: number[] = [];
  const dashes = new Set<string>();
  for (const match of text.matchAll(ENTRY_START)) {
    // A brace may also open the entry whose dash is on the line above.
    const above = match[0].endsWith("{") ? text.slice(starts.at(-1), match.index) : undefined;
    if (above !== undefined && (starts.length === 0 || !KEY_FIELD.test(withoutComments(above))))
      continue;
    starts.push(match.index);
    dashes.add(match[0]);
  }
  return { starts, isEven: dashes.size <= 1 };
}

function flowCutsIn(text: string, openingAt: number): Cuts {
  const starts: number[] = [];
  let bracketAt = -1;
  for (const { 0: token, index } of text.matchAll(FLOW_TOKEN)) {
    if (token === "{" && index > openingAt) starts.push(index);
    else if (token === "]") bracketAt = index;
  }
  const isClosed = bracketAt > (starts.at(-1) ?? openingAt);
  const endsThere = isClosed && withoutComments(text.slice(bracketAt + 1)).trim() === "";
  const followsComma = (start: number, index: number): boolean =>
    index === 0 ||
    text
      .slice(starts[index - 1], start)
      .trimEnd()
      .endsWith(",");
  return {
    starts,
    closingAt: isClosed ? bracketAt : undefined,
    isEven: endsThere && starts.every(followsComma),
  };
}
