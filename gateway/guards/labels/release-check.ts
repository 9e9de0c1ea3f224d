import { matchesPattern } from "../../../proto/support/name-pattern.ts";
import { type Label, UNTRACED } from "./label.ts";

/** The release check: whether a value with this label may go to all of these. */
export function mayRelease({ readers }: Label, recipients: readonly string[]): boolean {
  return readers === undefined || recipients.every((recipient) => readers.includes(recipient));
}

/** The evidence check: whether all that has influenced a value is among `accepts`. */
export function isAccepted(
  { sources }: Label,
  accepts: "any" | readonly string[],
  hasPatterns: boolean,
): boolean {
  if (accepts === "any") return true;
  const matches = (id: string): boolean =>
    hasPatterns && id !== UNTRACED && accepts.some((pattern) => matchesPattern(pattern, id));
  return sources.every(({ id }) => accepts.includes(id) || matches(id));
}
