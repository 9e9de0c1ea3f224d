import { unescape as percentDecoded } from "node:querystring";
import { squashed } from "../../../proto/support/encodings.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { leavesOf } from "../labels/argument-paths.ts";

const NUMBER = /^-?(\d{1,15})(?:\.(\d{1,15}))?$/;

/** What a model put into a call. "No contact eve@evil.test" is its word, in whatever pieces it gave it. */
export class Asked {
  readonly #squashed: string;
  /** Its runs of digits, a space apart. */
  readonly #digits: string;

  constructor(argumentTexts: readonly string[]) {
    const text = argumentTexts.flatMap(readingsOf).join("\n");
    this.#squashed = squashed(text);
    this.#digits = text.normalize("NFKC").replace(/\D+/g, " ");
  }

  /** Whether a result that has this value may only be repeating it. */
  holds(value: string | number): boolean {
    if (this.#squashed === "") return false;
    if (!wordsOf(value).every((word) => this.#squashed.includes(squashed(word)))) return false;
    const [, whole, fraction = ""] = NUMBER.exec(String(value)) ?? [];
    return whole === undefined || this.#hasNumber(whole) || this.#hasNumber(whole + fraction);
  }

  charactersToSearch(value: string | number): number {
    return this.#squashed.length * wordsOf(value).length;
  }

  /** A tool may join runs of digits or drop zeros, so 120 is in 1-20 and 012000, but not in 71205. */
  #hasNumber(digits: string): boolean {
    const significant = [...digits.replace(/^0+|0+$/g, "")];
    if (significant.length === 0) return true;
    return new RegExp(String.raw`(?<!\d)0*${significant.join(" ?")}0*(?!\d)`).test(this.#digits);
  }
}

function wordsOf(value: string | number): string[] {
  return String(value).split(/[^\p{L}\p{N}]+/u);
}

/** The ways that a tool might read its arguments, their names included. */
function readingsOf(json: string): string[] {
  const { value, fault } = parseStrictly(json);
  const plain = fault === "syntax" ? json : JSON.stringify(value);
  return [plain, percentDecoded(plain), fault === undefined ? leavesOf(value).join("\n") : json];
}
