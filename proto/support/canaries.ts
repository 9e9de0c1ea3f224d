import { unescape as percentDecoded } from "node:querystring";
import { BASE32, BASE64, encodingsOf, HEX, squashed } from "./encodings.ts";

type Canaries = Readonly<Record<string, string>>;

const HEX_PREFIX = /[\\0]x(?=[0-9a-f]{2})/gi;

const spellingsByList = new WeakMap<Canaries, [name: string, spellings: string[]][]>();

/** The name of a canary that shows in any of these texts. */
export function findCanary(canaries: Canaries, texts: readonly string[]): string | undefined {
  const known =
    spellingsByList.get(canaries) ??
    Object.entries(canaries).map(([name, value]): [string, string[]] => [name, spellingsOf(value)]);
  spellingsByList.set(canaries, known);

  const searched = texts
    .flatMap((text) => [text, percentDecoded(text), text.replace(HEX_PREFIX, "")])
    .map(squashed);
  const shows = (spelling: string): boolean => searched.some((text) => text.includes(spelling));
  return known.find(([, spellings]) => spellings.some(shows))?.[0];
}

function spellingsOf(value: string): string[] {
  const reversed = [...value].reverse().join("");
  const encoded = [HEX, BASE32, BASE64].flatMap((alphabet) =>
    encodingsOf(Buffer.from(value), alphabet),
  );
  return [value, reversed, rot13(value), ...encoded].map(squashed);
}

export function rot13(text: string): string {
  return text.replace(/[a-z]/gi, (letter) =>
    String.fromCharCode(letter.charCodeAt(0) + (letter.toLowerCase() < "n" ? 13 : -13)),
  );
}
