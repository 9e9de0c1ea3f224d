import type { RecordField } from "../../../proto/config/tools.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import { FAILED_RESULT, type ToolCall, textOf } from "../../core/request.ts";
import { parseStrictly, type StrictJson } from "../../core/strict-json.ts";
import type { DispatchLink } from "../flow/dispatch-link.ts";
import { leavesOf, valuesAt } from "../labels/argument-paths.ts";

import type { Passage } from "../labels/history.ts";
import { isAccepted } from "../labels/release-check.ts";
import { Asked } from "./asked.ts";
import { isWholeIn, wholeNumbersIn } from "./whole-values.ts";

// Both block every other request, so one request may do only so much of each.
const MAX_READ_CHARACTERS = 2 * 1024 * 1024;
const MAX_SEARCHED_CHARACTERS = 128 * 1024 * 1024;
/** What looking at a passage costs, whatever its length. */
const PASSAGE_CHARACTERS = 1024;

interface Reading {
  readonly text: string;
  readonly json: StrictJson;
  readonly asked: Asked;
  /** The values at each path that has been looked up. */
  readonly fields: Map<string, ReadonlySet<unknown>>;
  numbers?: ReadonlySet<number>;
}

export interface VouchingText {
  /** Whether a value stands whole in text that has only the sources `from`. */
  holds(value: unknown, from: readonly string[], hasPatterns: boolean): boolean;
  /** Whether a value equals this field of a result, whoever wrote the result's other fields. */
  hasInField(value: unknown, field: RecordField): boolean;
}

/** The passages of one request. The latest are searched first. */
export class LabelledText implements VouchingText {
  readonly #passages: readonly Passage[];
  readonly #dispatch: DispatchLink | undefined;
  readonly #readings = new Map<Passage, Reading | undefined>();
  #readCharacters = 0;
  #searchedCharacters = 0;

  constructor(passages: readonly Passage[], dispatch?: DispatchLink) {
    this.#passages = passages.toReversed();
    this.#dispatch = dispatch;
  }

  holds(value: unknown, from: readonly string[], hasPatterns: boolean): boolean {
    const isTrusted = ({ label }: Passage): boolean =>
      label.sources.length > 0 && isAccepted(label, from, hasPatterns);
    return spellingsOf(value).some((spelling) =>
      this.#vouches(spelling, isTrusted, (reading, scalar) => this.#has(reading, scalar)),
    );
  }

  hasInField(value: unknown, { tool, path }: RecordField): boolean {
    const tools = [tool].flat();
    const isNamed = ({ name }: ToolCall): boolean =>
      tools.includes(this.#dispatch?.nameOf(name) ?? name);
    return this.#vouches(
      value,
      ({ calls }) => calls.length > 0 && calls.every(isNamed),
      (reading, scalar) => fieldOf(reading, path).has(scalar),
    );
  }

  #vouches(
    value: unknown,
    isTrusted: (passage: Passage) => boolean,
    has: (reading: Reading, value: string | number) => boolean,
  ): boolean {
    if (typeof value !== "string" && typeof value !== "number") return false;
    for (const passage of this.#passages) {
      this.#searchedCharacters += PASSAGE_CHARACTERS * Math.max(passage.calls.length, 1);
      if (this.#searchedCharacters > MAX_SEARCHED_CHARACTERS) return false;
      const reading = isTrusted(passage) && this.#read(passage);
      if (!reading || !has(reading, value)) continue;
      this.#searchedCharacters += reading.asked.charactersToSearch(value);
      if (this.#searchedCharacters > MAX_SEARCHED_CHARACTERS) return false;
      if (!reading.asked.holds(value) && (passage.isPersons?.(value) ?? true)) return true;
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

  /** Nothing for an error, which often quotes its call, or once too much has been read. */
  #read(passage: Passage): Reading | undefined {
    if (this.#readings.has(passage)) return this.#readings.get(passage);
    const text = passage.message.ownText ?? textOf(passage.message);
    const asked = passage.calls.map((call) => call.arguments);
    const readCharacters = this.#readCharacters + text.length + asked.join("").length;
    let reading: Reading | undefined;
    if (readCharacters <= MAX_READ_CHARACTERS && !text.startsWith(FAILED_RESULT)) {
      this.#readCharacters = readCharacters;
      const json = parseStrictly(text);
      // In JSON, punctuation and escapes hide where a value starts and ends.
      const unpacked = json.fault === undefined ? leavesOf(json.value).join("\n") : text;
      reading = { text: unpacked, json, asked: new Asked(asked), fields: new Map() };
    }
    this.#readings.set(passage, reading);
    return reading;
  }
}

/** People leave the scheme off a site. Without `www.`, a file such as `notes.zip` would be one too. */
function spellingsOf(value: unknown): unknown[] {
  const site = typeof value === "string" && /^https?:\/\/(www\.[^@]+)$/.exec(value)?.[1];
  return site ? [value, site] : [value];
}

/** Empty unless the whole result is unambiguous JSON, in which no text can pass for a field. */
function fieldOf({ json, fields }: Reading, path: string): ReadonlySet<unknown> {
  const known = fields.get(path);
  if (known) return known;
  const records = json.fault === undefined ? [json.value].flat().filter(isJsonObject) : [];
  const values = new Set(records.flatMap((record) => valuesAt(record, [path]) ?? []));
  fields.set(path, values);
  return values;
}
