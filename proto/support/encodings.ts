// For finding a known secret in text that may have been encoded.
import { toBase32 } from "@exodus/bytes/base32.js";

export interface Alphabet {
  readonly bitsPerCharacter: number;
  /** After this many bytes, characters start on a byte's boundary again. */
  readonly groupBytes: number;
  encode(bytes: Buffer): string;
}

export const HEX: Alphabet = {
  bitsPerCharacter: 4,
  groupBytes: 1,
  encode: (bytes) => bytes.toString("hex"),
};
export const BASE32: Alphabet = { bitsPerCharacter: 5, groupBytes: 5, encode: toBase32 };
export const BASE64: Alphabet = {
  bitsPerCharacter: 6,
  groupBytes: 3,
  encode: (bytes) => bytes.toString("base64"),
};

/** For each place that it could have in a longer text, the characters that it alone decides. */
export function encodingsOf(
  bytes: Buffer,
  { bitsPerCharacter, groupBytes, encode }: Alphabet,
): string[] {
  return Array.from({ length: groupBytes }, (_, offset) =>
    encode(Buffer.concat([Buffer.alloc(offset), bytes])).slice(
      Math.ceil((8 * offset) / bitsPerCharacter),
      Math.floor((8 * (offset + bytes.length)) / bitsPerCharacter),
    ),
  );
}

/** Letters and digits alone, so that no spacing, case or line break makes a difference. */
export function squashed(text: string): string {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "");
}
