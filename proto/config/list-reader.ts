import {
  cutIntoPieces,
  hasAnchor,
  type ListPieces,
  type Piece,
  withoutEndComments,
} from "./list-pieces.ts";
import { NOT_A_LIST, type ParsedItem, parseList } from "./yaml-list.ts";

/** One call of the parser costs as much as five entries, and a bad entry spoils its whole batch. */
const BATCH_PIECES = 256;
/** In a file with a syntax error, these are parsed again with every batch. */
const MAX_ANCHORED_PIECES = 100;
const NO_DASH = "expected a dash and a space before this entry";

export interface UnreadableItem {
  readonly text: string;
  readonly problem: string;
}

export interface ListItem {
  /** Where in the file the `start` of its content is counted from. */
  readonly origin: number;
  /** The same object at each reading, for as long as its text stays the same. */
  readonly content: ParsedItem | UnreadableItem;
}

export interface List {
  readonly items: readonly ListItem[];
  readonly layout: ListPieces;
  /** A syntax error that no one item is to blame for. */
  readonly flaw?: { readonly problem: string; readonly offset: number };
}

type Content = ListItem["content"];

export function isUnreadable(content: Content): content is UnreadableItem {
  return "problem" in content;
}

/**
 * Reads a YAML or JSON list entry by entry. A syntax error therefore spoils only the entry that has
 * it, and a second reading parses only the entries that have changed.
 */
export class ListReader {
  #known = new Map<string, Content>();

  read(text: string): List {
    const layout = cutIntoPieces(text);
    const quick = layout.isRegular ? this.#itemsOf(layout) : undefined;
    // Dashes part entries for certain. A brace may have been part of some text.
    const isCertain = !layout.isFlow || quick?.every(({ content }) => !isUnreadable(content));
    if (quick !== undefined && isCertain) return { items: quick, layout };

    const whole = parseList(text);
    if ("items" in whole) {
      return { items: whole.items.map((content) => ({ origin: 0, content })), layout };
    }
    const pieces = layout.isFlow ? layout.pieces.map(withoutEndComments) : layout.pieces;
    const items = this.#itemsOf({ ...layout, pieces });
    if (layout.stray !== undefined) {
      const content = { text: layout.stray.text, problem: NOT_A_LIST };
      items.unshift({ origin: layout.stray.offset, content });
    }
    const isBlamed = items.some(({ content }) => isUnreadable(content));
    return { items, layout, flaw: isBlamed ? undefined : whole };
  }

  #itemsOf({ pieces, isFlow }: ListPieces): ListItem[] {
    const anchored = pieces.filter(({ text }) => hasAnchor(text));
    // What an alias means depends on other entries.
    const known = anchored.length > 0 ? new Map<string, Content>() : this.#known;
    const usable: Piece[] = [];
    for (const piece of anchored.slice(0, MAX_ANCHORED_PIECES)) {
      if (Array.isArray(parseTogether([piece], usable, isFlow))) usable.push(piece);
    }

    const fresh = pieces.filter(({ text }) => !known.has(text));
    for (let first = 0; first < fresh.length; first += BATCH_PIECES) {
      parseInto(known, fresh.slice(first, first + BATCH_PIECES), usable, isFlow);
    }

    const current = new Map<string, Content>();
    const items = pieces.flatMap(({ offset, text }) => {
      const content = known.get(text);
      if (content === undefined) return [];
      if (anchored.length === 0) current.set(text, content);
      return { origin: offset, content };
    });
    this.#known = current;
    return items;
  }
}

function parseInto(
  contents: Map<string, Content>,
  batch: readonly Piece[],
  anchored: readonly Piece[],
  isFlow: boolean,
): void {
  const earlier = anchored.filter(({ offset }) => offset < (batch[0]?.offset ?? 0));
  const parsed = parseTogether(batch, earlier, isFlow);
  for (const [index, piece] of batch.entries()) {
    const item = typeof parsed === "string" ? undefined : parsed[index];
    if (item !== undefined) contents.set(piece.text, item);
    else if (batch.length > 1) parseInto(contents, [piece], anchored, isFlow);
    else contents.set(piece.text, { text: piece.text, problem: String(parsed) });
  }
}

/** An item for each piece, with its `start` counted from the piece's own, or else what is wrong. */
function parseTogether(
  pieces: readonly Piece[],
  anchored: readonly Piece[],
  isFlow: boolean,
): ParsedItem[] | string {
  const opening = (isFlow ? "[" : "") + anchored.map(({ text }) => text).join("");
  const body = pieces.map(({ text }) => text).join("");
  const parsed = parseList(`${opening}${body}\n${isFlow ? "]" : ""}`);
  if ("problem" in parsed) return parsed.problem === NOT_A_LIST ? NO_DASH : parsed.problem;
  const items = parsed.items.slice(anchored.length);
  if (items.length !== pieces.length) return "not valid YAML: expected one entry here";

  let pieceAt = opening.length;
  return items.map((item, index) => {
    const start = Math.max(0, item.start - pieceAt);
    pieceAt += pieces[index]?.text.length ?? 0;
    return { data: item.data, start, style: item.style, disabledAt: item.disabledAt };
  });
}
