/** Wider than any one renderer's idea of a link: a scheme, a dotted name or an IP address. */
const LINK = /\/\/|\p{L}:[^*_]|.[.。]\p{L}[\p{L}\p{M}]|\d\.\d+\.\d+\.\d/u;
const PUNCTUATION = /^["'“‘(<*]{1,3}|["'”’)>*.,;:!?]{1,3}$/g;

/** Each word that could be a link or a mail address, with whatever is attached to it. */
export function linksIn(text: string): string[] {
  // Not \s, which takes in an invisible character that URL parsers skip.
  const words = text.split(/\p{White_Space}+/u).map((word) => word.replace(PUNCTUATION, ""));
  return words.filter((word) => LINK.test(word.normalize("NFKC").replace(/\p{Cf}/gu, "")));
}
