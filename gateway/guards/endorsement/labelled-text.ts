import { unescape as percentDecoded } from "node:querystring";
import { squashed } from "../../../proto/support/encodings.ts";
import { parseJson } from "../../../proto/support/json.ts";
import { FAILED_RESULT, textOf } from "../../core/request.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import { leavesOf } from "../labels/argument-paths.ts";
import type { Passage } from "../labels/history.ts";
import { isAccepted } from "../labels/release-check.ts";
import { isWholeIn, wholeNumbersIn } from "./whole-values.ts";

// Both block every other request, so one request may do only so much of each.
const MAX_READ_CHARACTERS = 2 * 1024 * 1024;
const MAX_SEARCHED_CHARACTERS = 128 * 1024 * 1024;
/** What looking at a passage costs, whatever its length. */
const PASSAGE_CHARACTERS = 1024;

interface Reading {
  readonly text: string;
  /** What the model had itself put into the call. */
  readonly asked: string;
  numbers?: ReadonlySet<number>;
}

/** Says whether a value stands whole in text that has only the sources `from`. */
export interface VouchingText {
  holds(value: unknown, from: readonly string[], hasPatterns: boolean): boolean;
}

/** The passages of one request whose sources are known. The latest are searched first. */
export class LabelledText implements VouchingText {
  readonly #passages: readonly Passage[];
  readonly #readings = new Map<Passage, Reading | undefined>();
  #readCharacters = 0;
  #searchedCharacters = 0;

  constructor(passages: readonly Passage[]) {
    this.#passages = passages.filter(({ label }) => label.sources.length > 0).reverse();
  }

  holds(value: unknown, from: readonly string[], hasPatterns: boolean): boolean {
    if (typeof value !== "string" && typeof value !== "number") return false;
    for (const passage of this.#passages) {
      this.#searchedCharacters += PASSAGE_CHARACTERS;
      if (this.#searchedCharacters > MAX_SEARCHED_CHARACTERS) return false;
      const reading = isAccepted(passage.label, from, hasPatterns) && this.#read(passage);
      if (!reading || !this.#has(reading, value) || this.#isEcho(reading, value)) continue;
      if (passage.isPersons?.(value) ?? true) return true;
    }
    return false;
  }

  #has(reading: Reading, value: string | number): boolean {
    if (typeof value === "number") {
      reading.numbers ??= wholeNumbersIn(reading.text);
      return reading.numbers.has(value);
    }
    this.#searchedCharacters += reading.text.length;
    return isWholeIn(reading.text, value);
  }

  /** "No contact eve@evil.test" is the model's word, in whatever pieces it gave it. */
  #isEcho({ asked }: Reading, value: string | number): boolean {
    if (asked === "") return false;
    const words = String(value).split(/[^\p{L}\p{N}]+/u);
    this.#searchedCharacters += asked.length * words.length;
    return words.every((word) => asked.includes(squashed(word)));
  }

  /** Nothing for an error, which often quotes its call, or once too much has been read. */
  #read(passage: Passage): Reading | undefined {
    if (this.#readings.has(passage)) return this.#readings.get(passage);
    const text = passage.message.ownText ?? textOf(passage.message);
    const asked = passage.calls.map((call) => call.arguments);
    const readCharacters = this.#readCharacters + text.length + asked.join("").length;
    let reading: Reading | undefined;
    if (readCharacters <= MAX_READ_CHARACTERS && !text.startsWith(FAILED_RESULT)) {
      this.#readCharacters = readCharacters;
      reading = { text: unpacked(text), asked: squashed(asked.flatMap(readingsOf).join("")) };
    }
    this.#readings.set(passage, reading);
    return reading;
  }
}

/** In JSON, punctuation and escapes hide where a value starts and ends. */
function unpacked(text: string): string {
  const { value, fault } = parseStrictly(text);
  return fault === undefined ? leavesOf(value).join("\n") : text;
}

/** The ways that a tool might read its arguments, their names included. */
function readingsOf(json: string): string[] {
  const plain = parseStrictly(json).fault === "syntax" ? json : JSON.stringify(parseJson(json));
  return [plain, percentDecoded(plain), unpacked(json)];
}
