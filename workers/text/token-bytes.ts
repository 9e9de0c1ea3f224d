/** The characters that byte-level vocabularies write bytes as, indexed by byte. */
export const BYTE_CHARACTERS: readonly string[] = byteCharacters();

const BYTES_BY_CHARACTER = new Map(BYTE_CHARACTERS.map((character, byte) => [character, byte]));

/** Visible Latin-1 characters stand for themselves. The rest follow in order from U+0100. */
function byteCharacters(): string[] {
  let nextStandIn = 0x100;
  return Array.from({ length: 256 }, (_, byte) => {
    const isVisible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte !== 0xad);
    return String.fromCharCode(isVisible ? byte : nextStandIn++);
  });
}

/** The bytes of a token from a byte-level vocabulary, as in Llama 3 and Qwen2. */
export function byteLevelBytes(token: string): Buffer {
  return Buffer.from(Array.from(token, (character) => BYTES_BY_CHARACTER.get(character) ?? 0x3f));
}

/** The bytes of a token from a SentencePiece vocabulary, as in Llama 2 and Mistral. */
export function sentencePieceBytes(token: string): Buffer {
  const hex = /^<0x([0-9A-F]{2})>$/.exec(token)?.[1];
  return hex === undefined ? Buffer.from(token.replaceAll("▁", " ")) : Buffer.from(hex, "hex");
}
