import { parseJson } from "../../../../../proto/support/json.ts";

const [QUOTE, BACKSLASH, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST] = Buffer.from('"\\{}[]');
/** Stands in the outline for each item that was taken out. */
const PLACEHOLDER = Buffer.from("0");

/**
 * Parses JSON as it arrives, one item at a time, so that a long reply is never held or parsed whole.
 * An item is an object in a list that is the whole text, or is one of its fields.
 */
export class ItemReader {
  readonly #onItem: (item: unknown) => void;
  readonly #outline: Buffer[] = [];
  #item: Buffer[] | undefined;
  #depth = 0;
  /** That of the open list whose objects are items. */
  #listDepth: number | undefined;
  #isInString = false;
  #isEscaped = false;

  constructor(onItem: (item: unknown) => void) {
    this.#onItem = onItem;
  }

  /** All but the items. Undefined unless the text was whole. */
  get outline(): unknown {
    return parseJson(Buffer.concat(this.#outline).toString());
  }

  readonly read = (chunk: Buffer): void => {
    let start = 0;
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at];
      if (this.#isInString) {
        this.#isInString = this.#isEscaped || byte !== QUOTE;
        this.#isEscaped = !this.#isEscaped && byte === BACKSLASH;
      } else if (byte === QUOTE) {
        this.#isInString = true;
      } else if (byte === OPEN_LIST) {
        if (++this.#depth <= 2) this.#listDepth ??= this.#depth;
      } else if (byte === CLOSE_LIST) {
        if (this.#depth-- === this.#listDepth) this.#listDepth = undefined;
      } else if (byte === OPEN_OBJECT && this.#depth++ === this.#listDepth) {
        // A copy, since a view would keep the whole chunk.
        this.#outline.push(Buffer.concat([chunk.subarray(start, at), PLACEHOLDER]));
        this.#item = [];
        start = at;
      } else if (byte === CLOSE_OBJECT && --this.#depth === this.#listDepth) {
        const text = Buffer.concat([...(this.#item ?? []), chunk.subarray(start, at + 1)]);
        this.#item = undefined;
        start = at + 1;
        this.#onItem(parseJson(text.toString()));
      }
    }
    const rest = chunk.subarray(start);
    if (this.#item) this.#item.push(rest);
    else this.#outline.push(Buffer.from(rest));
  };
}
