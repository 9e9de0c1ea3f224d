import { isUtf8 } from "node:buffer";

/** A JSON text without its long strings. It can be sent between threads. */
export interface Outline {
  /** Valid exactly if the whole is. A string that was left out is a NUL and then its index. */
  readonly json: string;
  /**
   * For each string left out: where its bytes start and end, inside the quotes, its length, and 1
   * if it has half of a surrogate pair.
   */
  readonly spans: Uint32Array;
  /** The bytes again, with U+FFFD for each such half, if there is any. */
  readonly mended?: Uint8Array;
}

export const NUMBERS_IN_A_SPAN = 4;
/** A shorter string is quicker to decode and encode again than to keep track of. */
export const MIN_SPAN_BYTES = 1024;

const [SPACE, QUOTE, COLON, BACKSLASH, LETTER_U] = [0x20, 0x22, 0x3a, 0x5c, 0x75];
const [HIGH_SURROGATE, LOW_SURROGATE, SURROGATE_MASK] = [0xd800, 0xdc00, 0xfc00];
const UNICODE_ESCAPE_BYTES = 6;
const REPLACEMENT = Buffer.from("\\ufffd");

const IS_SHORT_ESCAPE = Uint8Array.from({ length: 256 }, (_, byte) =>
  Number('"\\/bfnrt'.includes(String.fromCharCode(byte))),
);
/** -1 for a byte that is no digit. */
const HEX_VALUES = Int8Array.from({ length: 256 }, (_, byte) => {
  const value = Number.parseInt(String.fromCharCode(byte), 16);
  return Number.isNaN(value) ? -1 : value;
});

/**
 * Leaves out each long value of a key, once it has checked all that a parser would check of that
 * string. It judges nothing else, and leaves in whatever it finds fault with, so `JSON.parse` still
 * decides what is valid and what a repeated key means. Throws if the bytes are not UTF-8.
 */
export function outlineOf(body: Uint8Array): Outline {
  if (!isUtf8(body)) throw new TypeError("not UTF-8");
  const bytes = Buffer.from(body.buffer, body.byteOffset, body.length);
  const string = bytes.length > MIN_SPAN_BYTES ? new StringScanner(bytes) : undefined;
  const spans = string ? spansIn(bytes, string) : [];
  const hasByteOrderMark = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf;
  let [json, from] = ["", hasByteOrderMark ? 3 : 0];
  for (let at = 0; at < spans.length; at += NUMBERS_IN_A_SPAN) {
    json += `${bytes.toString("utf8", from, spans[at])}\\u0000${at / NUMBERS_IN_A_SPAN}`;
    from = spans[at + 1] as number;
  }
  json += bytes.toString("utf8", from);
  return { json, spans: Uint32Array.from(spans), mended: string?.mended };
}

function spansIn(bytes: Buffer, string: StringScanner): number[] {
  const spans: number[] = [];
  let followsColon = false;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at] as number;
    if (byte === QUOTE) {
      const start = at + 1;
      // It could pass for a placeholder, so there must be none.
      if (unitEscapedAt(bytes, start) === 0) return [];
      at = string.endFrom(start);
      if (followsColon && string.isSound && at - start >= MIN_SPAN_BYTES) {
        spans.push(start, at, at - start - string.extraBytes, Number(string.hasHalf));
      }
    }
    if (byte > SPACE) followsColon = byte === COLON;
  }
  return spans;
}

/** Reads strings in bytes that are known to be UTF-8. Its fields describe the last that it read. */
class StringScanner {
  /** It ends, and has no control character and no bad escape. */
  isSound = true;
  hasHalf = false;
  /** For all that it has read. */
  mended: Uint8Array | undefined;
  /** How many more bytes it has than UTF-16 code units. */
  extraBytes = 0;
  readonly #bytes: Buffer;
  readonly #words: DataView;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
    this.#words = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  /** Where its closing quote is. */
  endFrom(start: number): number {
    const bytes = this.#bytes;
    const words = this.#words;
    const { length } = bytes;
    this.isSound = true;
    this.hasHalf = false;
    this.extraBytes = 0;
    for (let at = start; at < length; ) {
      while (at + 8 <= length) {
        const first = unusualBytesIn(words.getInt32(at, true));
        const second = unusualBytesIn(words.getInt32(at + 4, true));
        if ((first | second) !== 0) {
          at += first === 0 ? 4 + indexOfFirst(second) : indexOfFirst(first);
          break;
        }
        at += 8;
      }
      if (at === length) break;
      const byte = bytes[at] as number;
      if (byte === QUOTE) return at;
      if (byte === BACKSLASH) {
        at = this.#pastEscape(at);
      } else if (byte >= 0x80) {
        at = this.#pastNonAscii(at);
      } else {
        if (byte < SPACE) this.isSound = false;
        at++;
      }
    }
    this.isSound = false;
    return length;
  }

  #pastEscape(at: number): number {
    const bytes = this.#bytes;
    if (IS_SHORT_ESCAPE[bytes[at + 1] ?? 0] === 1) {
      this.extraBytes++;
      return at + 2;
    }
    const unit = unitEscapedAt(bytes, at);
    const half = unit & SURROGATE_MASK;
    const isPair =
      half === HIGH_SURROGATE &&
      (unitEscapedAt(bytes, at + UNICODE_ESCAPE_BYTES) & SURROGATE_MASK) === LOW_SURROGATE;
    if (unit < 0) {
      this.isSound = false;
      return at + 2;
    }
    if (half === LOW_SURROGATE || (half === HIGH_SURROGATE && !isPair)) {
      this.hasHalf = true;
      this.mended ??= new Uint8Array(bytes);
      this.mended.set(REPLACEMENT, at);
    }
    const unitCount = isPair ? 2 : 1;
    this.extraBytes += unitCount * (UNICODE_ESCAPE_BYTES - 1);
    return at + unitCount * UNICODE_ESCAPE_BYTES;
  }

  #pastNonAscii(start: number): number {
    const bytes = this.#bytes;
    let at = start;
    for (let lead = bytes[at] ?? 0; lead >= 0x80; lead = bytes[at] ?? 0) {
      // A character of four bytes is two code units.
      this.extraBytes += lead < 0xe0 ? 1 : 2;
      at += lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    }
    return at;
  }
}

/**
 * Sets the top bit of the first byte, of four, that is a control character, a quote, a backslash or
 * not ASCII. A borrow from that byte may set the bits of later ones too.
 */
function unusualBytesIn(word: number): number {
  // Flipping one bit makes a quote 0x20, and keeps control characters below that.
  const controlOrQuote = (word ^ 0x02020202) - 0x21212121;
  const backslash = (word ^ 0x5c5c5c5c) - 0x01010101;
  return (controlOrQuote | backslash | word) & 0x80808080;
}

function indexOfFirst(topBits: number): number {
  return (31 - Math.clz32(topBits & -topBits)) >> 3;
}

/** The code unit that a `\u` escape stands for, or -1 if there is no such escape here. */
function unitEscapedAt(bytes: Buffer, at: number): number {
  if (bytes[at] !== BACKSLASH || bytes[at + 1] !== LETTER_U) return -1;
  let unit = 0;
  for (let digitAt = at + 2; digitAt < at + UNICODE_ESCAPE_BYTES; digitAt++) {
    const digit = HEX_VALUES[bytes[digitAt] ?? 0] as number;
    if (digit < 0) return -1;
    unit = unit * 16 + digit;
  }
  return unit;
}
