import { parseJson } from "../../../../../proto/support/json.ts";
import type { OutputEvent } from "../../../../core/events.ts";

/** A chunk, as far as telling that it holds only text needs. Nothing in it has been checked. */
interface LooseChunk {
  readonly usage?: unknown;
  readonly timings?: unknown;
  readonly error?: unknown;
  readonly object?: unknown;
  readonly choices?: readonly ({
    readonly finish_reason?: unknown;
    readonly logprobs?: unknown;
    readonly delta?: Readonly<Record<string, unknown>> | null;
  } | null)[];
}

const STRING_VALUE_HERE = /:\s*("(?:[^"\\]|\\.)*")/y;
/** An object of numbers, which may hold others. */
const NUMBERS = String.raw`\{[\w":,.+\s-]*(?:\{[\w":,.+\s-]*\}[\w":,.+\s-]*)*\}`;
const COUNTS = new RegExp(String.raw`^(.*"(?:usage|timings)":\s*)${NUMBERS}(.*)$`);
const NUMBERS_HERE = new RegExp(NUMBERS, "y");
const MAX_LEARNT_CHARACTERS = 4096;
/** After this many in a row that fitted no later chunk, the engine is taken to keep to no form. */
const MAX_LESSONS = 3;

/**
 * The text of a chunk that holds nothing else. Nearly all are such. Passing by the schema saves
 * 10 µs on a reply of 8 tokens, which is 4% of a small request's CPU time.
 */
export function plainTextOf(json: unknown): string | undefined {
  const chunk = json as LooseChunk | null | undefined;
  const choices = chunk?.choices;
  if (!Array.isArray(choices) || choices.length !== 1) return undefined;
  if (chunk?.error || chunk?.object === "error" || chunk?.usage || chunk?.timings) return undefined;
  const [choice] = choices;
  const delta = choice?.delta;
  const hasMore = choice?.finish_reason || choice?.logprobs || delta?.tool_calls;
  const hasReasoning = delta?.reasoning || delta?.reasoning_content;
  return hasMore || hasReasoning || typeof delta?.content !== "string" ? undefined : delta.content;
}

/** The output of a chunk of some form, given the one string that is its own. */
type Reading = (text: string) => OutputEvent[];

/**
 * The chunks of a run of text, reasoning or arguments differ in one string and their counts, so after
 * the first only that string is parsed. That saves 250 µs on a reply of 256 tokens.
 */
export class TextChunkForm {
  #reading: Reading | undefined;
  #before = "";
  /** From the text to the counts. Empty if there are none. */
  #between = "";
  #after = "";
  #lessons = 0;

  get hasCounts(): boolean {
    return this.#between !== "";
  }

  /** The output of a chunk that has the learnt form. */
  read(data: string): OutputEvent[] | undefined {
    const afterAt = data.length - this.#after.length;
    const start = this.#before.length;
    const hasSameEnds =
      data.slice(0, start) === this.#before && data.slice(afterAt) === this.#after;
    if (this.#reading === undefined || !hasSameEnds) return undefined;
    const end = this.hasCounts ? this.#textEndIn(data, afterAt) : afterAt;
    const text = end === undefined ? undefined : parseJson(data.slice(start, end));
    if (typeof text !== "string") return undefined;
    this.#lessons = 0;
    return this.#reading(text);
  }

  /** For a chunk that has been parsed, and found to have its string under `key`. */
  learn(data: string, key: string, reading: Reading): void {
    if (data.length > MAX_LEARNT_CHARACTERS || this.#lessons++ >= MAX_LESSONS) return;
    const name = `"${key}"`;
    STRING_VALUE_HERE.lastIndex = data.indexOf(name) + name.length;
    const value = STRING_VALUE_HERE.exec(data)?.[1];
    if (value === undefined) return;
    const end = STRING_VALUE_HERE.lastIndex;
    const [before, after] = [data.slice(0, end - value.length), data.slice(end)];
    // With no escapes around it and no second key of that name, this can only be that string.
    if (after.includes(name) || before.includes("\\") || after.includes("\\")) return;
    const counted = COUNTS.exec(after);
    // Counts in any other place or shape need the whole parser.
    if (/"(usage|timings)":\s*\{/.test(before + (counted ? counted[1] : after))) return;
    this.#reading = reading;
    this.#before = before;
    this.#between = counted?.[1] ?? "";
    this.#after = counted?.[2] ?? after;
  }

  #textEndIn(data: string, afterAt: number): number | undefined {
    const end = data.indexOf(this.#between, this.#before.length);
    NUMBERS_HERE.lastIndex = end + this.#between.length;
    const fits = end >= 0 && NUMBERS_HERE.test(data) && NUMBERS_HERE.lastIndex === afterAt;
    return fits ? end : undefined;
  }
}
