import { textOf } from "../../core/request.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { leavesOf } from "../labels/argument-paths.ts";
import { squashed } from "../labels/canaries.ts";
import type { TracedResult } from "../labels/history.ts";
import type { Label } from "../labels/label.ts";
import { wholeValueTest } from "./whole-values.ts";

/** Searching blocks every other request, so one request may search only so much. */
const MAX_SEARCHED_CHARACTERS = 32 * 1024 * 1024;
/** What looking at a passage costs, whatever its length. */
const PASSAGE_CHARACTERS = 64;

interface Readable {
  readonly text: string;
  /** What the model had itself put into the call. */
  readonly asked: string;
}

/** The passages of one request whose sources are known. A user's message is a result of no call. */
export class LabelledText {
  readonly #passages: readonly TracedResult[];
  readonly #readables = new Map<TracedResult, Readable>();
  #searchedCharacters = 0;

  constructor(passages: readonly TracedResult[]) {
    this.#passages = passages.filter(({ label }) => label.sources.length > 0).reverse();
  }

  /** Whether `value` stands whole in a passage that has only accepted sources. */
  holds(value: unknown, isAccepted: (label: Label) => boolean): boolean {
    if (typeof value !== "string" && typeof value !== "number") return false;
    const isWholeIn = wholeValueTest(value);
    const bare = squashed(String(value));
    for (const passage of this.#passages) {
      this.#searchedCharacters += PASSAGE_CHARACTERS;
      if (this.#searchedCharacters > MAX_SEARCHED_CHARACTERS) return false;
      if (!isAccepted(passage.label)) continue;
      const { text, asked } = this.#read(passage);
      this.#searchedCharacters += text.length + asked.length;
      // "No contact named eve@evil.test" is the model's word, not the address book's.
      const isEcho = passage.calls.length > 0 && asked.includes(bare);
      if (!isEcho && isWholeIn(text)) return true;
    }
    return false;
  }

  #read(passage: TracedResult): Readable {
    const readable = this.#readables.get(passage) ?? {
      text: unpacked(textOf(passage.message)),
      asked: squashed(passage.calls.map((call) => unpacked(call.arguments)).join("")),
    };
    this.#readables.set(passage, readable);
    return readable;
  }
}

/** In JSON, punctuation and escapes hide where a value starts and ends. */
function unpacked(text: string): string {
  const { value, fault } = parseStrictly(text);
  return fault === undefined ? leavesOf(value).join("\n") : text;
}
