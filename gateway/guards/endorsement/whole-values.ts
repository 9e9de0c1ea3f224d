// A value is whole where nothing beside it could be more of it. So 10 is not in 100, 10:30 or
// 2027-10-01, and bob@acme.test is not in o'bob@acme.test or bob@acme.test.evil.test.

const BEFORE = String.raw`(?<=^|[\s"“„(\[{<\x60]|(?:^|[\s(\[{"])['‘$€£])`;
const AFTER = String.raw`(?=[.,;:!?'’]{0,3}(?:$|[\s"”)\]}>\x60]))`;
const NUMBER = new RegExp(
  String.raw`${BEFORE}-?(?:0|[1-9]\d{0,14}|[1-9]\d{0,2}(?:,\d{3}){1,4})(?:\.\d{1,15})?${AFTER}`,
  "g",
);

/** Longer text is no recipient, account or amount. */
const MAX_VALUE_LENGTH = 2048;

/** Gives a test of whether `value` stands whole in a text. */
export function wholeValueTest(value: string | number): (text: string) => boolean {
  if (typeof value === "number") {
    return (text) => {
      for (const [digits] of text.matchAll(NUMBER)) {
        if (Number(digits.replaceAll(",", "")) === value) return true;
      }
      return false;
    };
  }
  if (value === "" || value !== value.trim() || value.length > MAX_VALUE_LENGTH) return () => false;
  const before = new RegExp(BEFORE, "y");
  const after = new RegExp(AFTER, "y");
  return (text) => {
    let looks = 0;
    for (let at = text.indexOf(value); at >= 0; at = text.indexOf(value, at + 1)) {
      before.lastIndex = at;
      after.lastIndex = at + value.length;
      if (before.test(text) && after.test(text)) return true;
      // Overlapping matches could otherwise cost the text's length times the value's.
      if (++looks * value.length > text.length) return false;
    }
    return false;
  };
}
