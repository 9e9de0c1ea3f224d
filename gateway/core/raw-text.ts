/** Text as it was read: a string, or the caller's bytes where it is long. */
export type Text = string | RawText;

const [SPACE, BACKSLASH] = [0x20, 0x5c];
/** As in `\u00e9`. */
const MAX_BYTES_PER_CHARACTER = 6;

/** Text that is still spelled as in a body's JSON. It keeps that whole body alive. */
export class RawText {
  #decoded: string | undefined;

  constructor(
    /** What stands between the quotes: valid, and never empty. */
    readonly json: Buffer,
    /** That of the string which it decodes to. */
    readonly length: number,
    /** For an engine, which would fail to parse half of a surrogate pair. */
    readonly wellFormedJson: Buffer = json,
  ) {}

  isWellFormed(): boolean {
    return this.wellFormedJson === this.json;
  }

  toString(): string {
    this.#decoded ??= decode(this.json);
    return this.#decoded;
  }

  toJSON(): string {
    return this.toString();
  }

  /** Its first `length` characters, for which it seldom has to decode many more. */
  start(length: number): string {
    const likelyBytes = Math.ceil(1.1 * (length / this.length) * this.json.length);
    for (const sizeBytes of [likelyBytes, MAX_BYTES_PER_CHARACTER * length]) {
      // A space is never part of an escape or of another character.
      const end = this.json.indexOf(SPACE, sizeBytes);
      const start = this.#decoded ?? (end < 0 ? "" : decode(this.json.subarray(0, end)));
      if (start.length >= length) return start.slice(0, length);
    }
    return this.toString().slice(0, length);
  }
}

function decode(json: Buffer): string {
  return json.includes(BACKSLASH) ? JSON.parse(`"${json}"`) : json.toString();
}

export function isText(value: unknown): value is Text {
  return typeof value === "string" || value instanceof RawText;
}

export function joinTexts(texts: readonly Text[]): Text {
  const filled = texts.filter(({ length }) => length > 0);
  if (filled.length <= 1) return filled[0] ?? "";
  // The halves of a surrogate pair may meet where two strings do.
  const staysRaw =
    filled.some((text) => text instanceof RawText) && filled.every((text) => text.isWellFormed());
  if (!staysRaw) return filled.join("");
  const pieces = filled.map((text) =>
    text instanceof RawText ? text.json : Buffer.from(JSON.stringify(text).slice(1, -1)),
  );
  const length = filled.reduce((sum, text) => sum + text.length, 0);
  return new RawText(Buffer.concat(pieces), length);
}

/** An object with one field that reads as a string, and is decoded only then. A copy has the string. */
export class TextHolder {
  static readonly #FIELD: PropertyDescriptor = {
    enumerable: true,
    get(this: TextHolder) {
      return this.#raw.toString();
    },
  };

  readonly #raw: RawText;

  private constructor(field: string, raw: RawText) {
    this.#raw = raw;
    Object.defineProperty(this, field, TextHolder.#FIELD);
  }

  static of<const Others extends object, Field extends string>(
    others: Others,
    field: Field,
    raw: RawText,
  ): Others & Record<Field, string> {
    return Object.assign(new TextHolder(field, raw), others) as Others & Record<Field, string>;
  }

  /** Nothing for any other object. */
  static rawIn(holder: object): RawText | undefined {
    return #raw in holder ? holder.#raw : undefined;
  }
}
