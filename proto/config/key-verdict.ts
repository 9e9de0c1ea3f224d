import { sha256Hex } from "../support/bearer-token.ts";
import { isJsonObject } from "../support/json.ts";
import { type KeyEntry, keyHashOf, keySchema } from "./keys.ts";
import { withoutComments } from "./list-pieces.ts";
import { type Mistake, mistakesOf } from "./mistake.ts";
import { expandVariables } from "./variables.ts";

/** What stands for a byte that is not UTF-8. */
const REPLACEMENT_CHARACTER = "\ufffd";

/** In place of a value whose variable is not set. */
export const UNSET = Symbol("unset");

/** What one entry of a list of keys says by itself. */
export interface KeyVerdict {
  /** Absent if it has a mistake. */
  readonly entry?: KeyEntry;
  /** Its fields, as far as they can be read. */
  readonly fields: Readonly<Record<string, unknown>>;
  /** The hash of its key. With a mistake, of whatever in it could be a key. */
  readonly hashes: readonly string[];
  readonly mistakes: readonly Mistake[];
  /** It is a `disabled` that has come apart from the entry above it. */
  readonly isStrayRevocation?: boolean;
}

/** The hashes of the keys that a list revokes. A mistake may be in the very word `disabled`, and so counts. */
export function barredBy(verdicts: readonly KeyVerdict[]): string[] {
  return verdicts.flatMap(({ entry, hashes }, index) =>
    entry && !entry.disabled && !verdicts[index + 1]?.isStrayRevocation ? [] : hashes,
  );
}

export function verdictOn(data: unknown, env: NodeJS.ProcessEnv): KeyVerdict {
  if (!isJsonObject(data)) return verdictOnText(String(data), "expected a key's fields", env);
  const mistakes: Mistake[] = [];
  const fields: Record<string, unknown> = { ...data };
  for (const [field, value] of Object.entries(data)) {
    // Only text is looked into, since aliases can make a nested value endless.
    if (typeof value !== "string") continue;
    const earlierCount = mistakes.length;
    const expanded = value.includes("${") ? expandVariables(value, env, mistakes, [field]) : value;
    fields[field] = mistakes.length > earlierCount ? UNSET : expanded;
    if (value.includes(REPLACEMENT_CHARACTER)) {
      mistakes.push({ path: [field], message: "this is not UTF-8 text; save the file as UTF-8" });
    }
  }
  if (mistakes.length === 0) {
    const { data: entry, error } = keySchema.safeParse(fields, { reportInput: true });
    if (entry) return { entry, fields: entry, hashes: [keyHashOf(entry)], mistakes };
    mistakes.push(...error.issues.flatMap(mistakesOf));
  }
  const isText = (value: unknown): value is string => typeof value === "string";
  const named = [fields.key, fields.sha256].filter(isText);
  // Without either, the field's name may be misspelt, or lack the space after its colon.
  const words =
    named.length > 0
      ? named.flatMap((text) => [text, ...text.split(/\s+/, 1)])
      : [...Object.values(fields).filter(isText), ...Object.keys(fields).flatMap(wordsIn)];
  const isStrayRevocation = fields.disabled !== false && onlyDisables(Object.keys(fields).join());
  return { fields, hashes: [...new Set(words)].flatMap(hashesOf), mistakes, isStrayRevocation };
}

/** For an entry that cannot be parsed. */
export function verdictOnText(text: string, problem: string, env: NodeJS.ProcessEnv): KeyVerdict {
  const words = wordsIn(String(expandVariables(withoutComments(text), env, [])));
  const mistakes = [{ path: [], message: problem }];
  // An open brace starts an entry of its own, which a failed write may have cut short.
  const isOpen = text.includes("{") && !text.includes("}");
  const isStrayRevocation = !isOpen && onlyDisables(words.join());
  return { fields: {}, hashes: words.flatMap(hashesOf), mistakes, isStrayRevocation };
}

function onlyDisables(words: string): boolean {
  return /\bdis[abl]{2}/i.test(words) && !/\b(?:key|sha256|tenant)\b/.test(words);
}

function wordsIn(text: string): string[] {
  return text.match(/[^\s"',:[\]{}]+/g) ?? [];
}

function hashesOf(word: string): string[] {
  return [sha256Hex(word), ...(word.toLowerCase().match(/[0-9a-f]{64}/g) ?? [])];
}
