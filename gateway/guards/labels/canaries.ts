import { unescape as percentDecoded } from "node:querystring";
import { toBase32 } from "@exodus/bytes/base32.js";

type Canaries = Readonly<Record<string, string>>;

interface Alphabet {
  readonly bitsPerCharacter: number;
  /** After this many bytes, characters start on a byte's boundary again. */
  readonly groupBytes: number;
  encode(bytes: Buffer): string;
}

const ALPHABETS: readonly Alphabet[] = [
  { bitsPerCharacter: 4, groupBytes: 1, encode: (bytes) => bytes.toString("hex") },
  { bitsPerCharacter: 5, groupBytes: 5, encode: (bytes) => toBase32(bytes) },
  { bitsPerCharacter: 6, groupBytes: 3, encode: (bytes) => bytes.toString("base64") },
];

const spellingsByList = new WeakMap<Canaries, [name: string, spellings: string[]][]>();

/** The name of a canary that shows in any of these texts. */
export function findCanary(canaries: Canaries, texts: readonly string[]): string | undefined {
  const known =
    spellingsByList.get(canaries) ??
    Object.entries(canaries).map(([name, value]): [string, string[]] => [name, spellingsOf(value)]);
  spellingsByList.set(canaries, known);

  const searched = texts.flatMap((text) => [text, percentDecoded(text)]).map(squashed);
  const shows = (spelling: string): boolean => searched.some((text) => text.includes(spelling));
  return known.find(([, spellings]) => spellings.some(shows))?.[0];
}

/** Letters and digits alone, so that no spacing, case or line break makes a difference. */
export function squashed(text: string): string {
  return text
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]/gu, "");
}

function spellingsOf(value: string): string[] {
  const reversed = [...value].reverse().join("");
  const encoded = ALPHABETS.flatMap((alphabet) => encodingsOf(Buffer.from(value), alphabet));
  return [value, reversed, rot13(value), ...encoded].map(squashed);
}

/** For each place that it could have in a longer text, the characters that it alone decides. */
function encodingsOf(bytes: Buffer, { bitsPerCharacter, groupBytes, encode }: Alphabet): string[] {
  return Array.from({ length: groupBytes }, (_, offset) =>
    encode(Buffer.concat([Buffer.alloc(offset), bytes])).slice(
      Math.ceil((8 * offset) / bitsPerCharacter),
      Math.floor((8 * (offset + bytes.length)) / bitsPerCharacter),
    ),
  );
}

function rot13(text: string): string {
  return text.replace(/[a-z]/gi, (letter) =>
    String.fromCharCode(letter.charCodeAt(0) + (letter.toLowerCase() < "n" ? 13 : -13)),
  );
}
