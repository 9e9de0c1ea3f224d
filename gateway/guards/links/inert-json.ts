import { parseJson } from "../../../proto/support/json.ts";
import { type InertStream, InertText } from "./inert-text.ts";
import type { LinkRules } from "./inert-words.ts";

/** An escape, what has come of one, a quote, or the text up to the next of these or a comma. */
const TOKEN = /\\u[0-9a-fA-F]{4}|\\(?:u[0-9a-fA-F]{0,3})?$|\\["\\/bfnrt]|["\\,]|[^"\\,]+/g;
const UNFINISHED_ESCAPE = /^\\(?:u[0-9a-fA-F]{0,3})?$/;

/** Treats each string as its reader will see it, without its escapes. Valid JSON stays valid. */
export class InertJson implements InertStream {
  readonly #rules: LinkRules;
  readonly #fixed: readonly string[];
  /** For what is now being read: a string, or the text between two. */
  #text: InertText;
  #earlierChanges = 0;
  #isInString = false;
  #escape = "";
  /** The string so far, for as long as it could be one of the fixed. */
  #start: string | undefined;

  /** The strings that `schema` spells out, such as an enum's, are not the model's and never change. */
  constructor(rules: LinkRules, schema: unknown) {
    this.#rules = { ...rules, isInJson: true };
    this.#text = new InertText(this.#rules);
    this.#fixed = [...new Set(stringsIn(schema))].filter((text) => /[./\]<&]/.test(text));
  }

  get changeCount(): number {
    return this.#earlierChanges + this.#text.changeCount;
  }

  push(added: string): string {
    const text = this.#escape + added;
    this.#escape = "";
    let released = "";
    for (const { 0: token, index } of text.matchAll(TOKEN)) {
      const isLast = index + token.length === text.length;
      if (isLast && UNFINISHED_ESCAPE.test(token)) this.#escape = token;
      else if (token === '"') released += this.#turn();
      else if (this.#isInString) released += this.#pushString(decoded(token));
      else released += this.#text.push(token) + (token === "," ? this.#restart() : "");
    }
    return released;
  }

  flush(): string {
    const released = this.#text.push(this.#start ?? "") + this.#text.flush();
    this.#start = undefined;
    return this.#isInString ? encoded(released) : released;
  }

  #pushString(text: string): string {
    if (this.#start === undefined) return encoded(this.#text.push(text));
    const start = this.#start + text;
    this.#start = this.#fixed.some((fixed) => fixed.startsWith(start)) ? start : undefined;
    return this.#start === undefined ? encoded(this.#text.push(start)) : "";
  }

  #turn(): string {
    const fixed = this.#fixed.find((each) => each === this.#start);
    const released = fixed === undefined ? this.#restart() : encoded(fixed);
    this.#isInString = !this.#isInString;
    this.#start = this.#isInString ? "" : undefined;
    return `${released}"`;
  }

  #restart(): string {
    const released = this.flush();
    this.#earlierChanges = this.changeCount;
    this.#text = new InertText(this.#rules);
    return released;
  }
}

function decoded(token: string): string {
  return token.startsWith("\\") ? String(parseJson(`"${token}"`) ?? token) : token;
}

function encoded(text: string): string {
  return JSON.stringify(text).slice(1, -1);
}

function stringsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (typeof value !== "object" || value === null) return [];
  return Object.entries(value).flatMap(([key, child]) => [key, ...stringsIn(child)]);
}
