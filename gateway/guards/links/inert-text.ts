import { CodeTracker, UNKNOWN_POSITION } from "./code-tracker.ts";
import { inertWord, type LinkRules } from "./inert-words.ts";

/** No more is ever held back. A longer word that could be a link is broken by a space. */
export const MAX_WORD_LENGTH = 2048;
/** More than a label of a host, so that the rest of a word never looks like an allowed one's start. */
const KEPT_LENGTH = 80;
/** What Markdown takes for white space. A renderer may keep any other kind inside a URL. */
const SPACE = /([ \t\r\n])/;
const FIRST_SIGN = /[.:/\]<&\\@]|$/;
const LAST_NOT_ASCII = /[^\0-\x7f][\0-\x7f]*$/u;

/** Text that comes in pieces, and leaves with its links made inert. */
export interface InertStream {
  /** How many words it has changed. */
  readonly changeCount: number;
  /** Returns what may leave now. */
  push(text: string): string;
  /** Returns all that is held. More may still come. */
  flush(): string;
}

export class InertText implements InertStream {
  changeCount = 0;
  readonly #rules: LinkRules;
  readonly #code = new CodeTracker();
  #held = "";
  /** The start of the held word, if the reader has that already. */
  #sent: string;

  /** `before` is the text that this will be added to. */
  constructor(rules: LinkRules, before = "") {
    this.#rules = rules;
    this.#sent = lastWordOf(before);
    this.#code.add(before);
    this.#code.interrupt();
  }

  push(text: string): string {
    let released = "";
    for (const part of text.split(SPACE)) {
      if (SPACE.test(part)) {
        released += this.#release(this.#held.length, part);
        continue;
      }
      for (let at = 0; at < part.length; at += MAX_WORD_LENGTH) {
        this.#held += part.slice(at, at + MAX_WORD_LENGTH);
        released += this.#releaseHarmless();
        while (this.#held.length > MAX_WORD_LENGTH) released += this.#release(this.#breakAt(), " ");
      }
    }
    return released;
  }

  flush(): string {
    const released = this.#release(this.#held.length, "");
    this.#code.interrupt();
    return released;
  }

  #release(length: number, next: string): string {
    const word = this.#held.slice(0, length);
    this.#held = this.#held.slice(length);
    // JSON is also shown as it is written, where its strings hold no Markdown.
    const position = this.#rules.isInJson ? UNKNOWN_POSITION : this.#code;
    let inert = inertWord(word, this.#rules, position);
    if (word !== "" && this.#sent !== "" && !this.#mayFollowSent(word, inert)) inert = ` ${inert}`;
    if (inert !== word) this.changeCount++;
    this.#sent = next === "" ? lastWordOf(this.#sent + inert) : "";
    this.#code.add(inert + next);
    return inert + next;
  }

  /** Two halves that are each harmless can make a link together. */
  #mayFollowSent(word: string, inert: string): boolean {
    const sent = this.#sent;
    return sent.length <= MAX_WORD_LENGTH && inertWord(sent + word, this.#rules) === sent + inert;
  }

  /** Some scripts have no spaces, and their words need not wait for one. */
  #releaseHarmless(): string {
    if (this.#sent !== "") return "";
    const harmless = this.#held.slice(0, this.#held.search(FIRST_SIGN));
    const length = Math.max(0, harmless.search(LAST_NOT_ASCII), harmless.length - KEPT_LENGTH);
    this.#held = this.#held.slice(length);
    this.#code.add(harmless.slice(0, length));
    return harmless.slice(0, length);
  }

  /** After a comma if there is one, where JSON takes a space, and never inside a character. */
  #breakAt(): number {
    const start = this.#held.slice(0, MAX_WORD_LENGTH);
    return start.lastIndexOf(",") + 1 || start.length - (start.isWellFormed() ? 0 : 1);
  }
}

function lastWordOf(text: string): string {
  return text
    .slice(-MAX_WORD_LENGTH - 1)
    .split(SPACE)
    .at(-1) as string;
}
