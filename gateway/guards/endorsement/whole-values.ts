// A value is whole where nothing beside it could be more of it. So 10 is not in 100, 10:30 or
// 2027-10-01, and bob@acme.test is not in o'bob@acme.test or bob@acme.test.evil.test.

const BREAK = String.raw`\s"\x60«»，。；：、！？「」（）`;
const BEFORE = String.raw`(?<=^|[${BREAK}“„(\[\{<]|(?:^|[\s(\[\{"])(?:['‘$€£]|\*\*))`;
const AFTER = String.raw`(?=[.,;:!?'’*]{0,3}(?:$|[${BREAK}”)\]\}>]))`;
/** An address holds none of these, so they need no space beside them. */
const ADDRESS_BREAK = String.raw`[,;:\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]`;
const DIGITS = String.raw`-?(?:0|[1-9]\d{0,14}|[1-9]\d{0,2}(?:,\d{3}){1,4})(?:\.\d{1,15})?`;

const NUMBER = new RegExp(BEFORE + DIGITS + AFTER, "gu");
const EDGES = edgesOf(BEFORE, AFTER);
const ADDRESS_EDGES = edgesOf(`${BEFORE}|(?<=${ADDRESS_BREAK})`, `${AFTER}|(?=${ADDRESS_BREAK})`);
const ADDRESS = /^[\w.+'=-]+@[\w.-]+$/;

/** Longer text is no recipient, account or amount. */
const MAX_VALUE_LENGTH = 2048;
/** A value that turns up this often, and never whole, is given up on. */
const MAX_LOOKS = 1000;

function edgesOf(before: string, after: string): { before: RegExp; after: RegExp } {
  return { before: new RegExp(before, "yu"), after: new RegExp(after, "yu") };
}

export function wholeNumbersIn(text: string): Set<number> {
  const numbers = new Set<number>();
  for (const [digits] of text.matchAll(NUMBER)) numbers.add(Number(digits.replaceAll(",", "")));
  return numbers;
}

export function isWholeIn(text: string, value: string): boolean {
  if (value === "" || value !== value.trim() || value.length > MAX_VALUE_LENGTH) return false;
  const { before, after } = ADDRESS.test(value) ? ADDRESS_EDGES : EDGES;
  let at = text.indexOf(value);
  for (let looks = 0; at >= 0 && looks < MAX_LOOKS; looks++) {
    before.lastIndex = at;
    after.lastIndex = at + value.length;
    if (before.test(text) && after.test(text)) return true;
    at = text.indexOf(value, at + 1);
  }
  return false;
}
