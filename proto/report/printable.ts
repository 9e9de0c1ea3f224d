/** Names come from files and servers, and must not be able to drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n]/gu, " ");
}

const INVISIBLE = String.raw`\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800`;
const RIGHT_TO_LEFT = String.raw`\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufeff\u{10800}-\u{10fff}\u{1e800}-\u{1efff}`;
const HIDDEN = new RegExp(`(?![ \\n])[${INVISIBLE}${RIGHT_TO_LEFT}]`, "gu");

/** Spells out, as JSON would, each character that cannot be seen or could reorder those around it. */
export function withHiddenEscaped(text: string): string {
  return text.replace(HIDDEN, asEscapes);
}

export function asEscapes(text: string): string {
  return text.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
