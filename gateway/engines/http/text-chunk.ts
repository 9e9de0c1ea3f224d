import { parseJson } from "../../../proto/support/json.ts";

/** A chunk, as far as telling that it holds only text needs. Nothing in it has been checked. */
interface LooseChunk {
  readonly usage?: unknown;
  readonly error?: unknown;
  readonly object?: unknown;
  readonly choices?: readonly ({
    readonly finish_reason?: unknown;
    readonly logprobs?: unknown;
    readonly delta?: Readonly<Record<string, unknown>> | null;
  } | null)[];
}

const CONTENT = /"content":\s*("(?:[^"\\]|\\.)*")/;
const MAX_LEARNT_CHARACTERS = 4096;
const MAX_LESSONS = 3;

/** The text of a chunk that holds nothing else. Nearly all are such, and need no more checking. */
export function plainTextOf(json: unknown): string | undefined {
  const chunk = json as LooseChunk | null | undefined;
  const choices = chunk?.choices;
  if (!Array.isArray(choices) || choices.length !== 1) return undefined;
  if (chunk?.usage || chunk?.error || chunk?.object === "error") return undefined;
  const [choice] = choices;
  const delta = choice?.delta;
  const hasMore = choice?.finish_reason || choice?.logprobs || delta?.tool_calls;
  const hasReasoning = delta?.reasoning || delta?.reasoning_content;
  return hasMore || hasReasoning || typeof delta?.content !== "string" ? undefined : delta.content;
}

/** A reply's text chunks differ in one string, so after the first only that string is parsed. */
export class TextChunkForm {
  #before = "";
  #after = "";
  #lessons = 0;

  /** The text of a chunk that has the learnt form. */
  textOf(data: string): string | undefined {
    const end = data.length - this.#after.length;
    const start = this.#before.length;
    if (start === 0 || data.slice(0, start) !== this.#before || data.slice(end) !== this.#after) {
      return undefined;
    }
    const text = parseJson(data.slice(start, end));
    return typeof text === "string" ? text : undefined;
  }

  /** For a chunk that has been parsed and found to hold text alone. */
  learn(data: string, text: string): void {
    if (text === "" || data.length > MAX_LEARNT_CHARACTERS || this.#lessons++ >= MAX_LESSONS)
      return;
    const match = CONTENT.exec(data);
    if (match?.[1] === undefined) return;
    const end = match.index + match[0].length;
    const [before, after] = [data.slice(0, end - match[1].length), data.slice(end)];
    // With no escapes around it and no second key of that name, this string can only be the text.
    const isOnlyContent = before.indexOf("content") === before.lastIndexOf("content");
    if (!isOnlyContent || after.includes('"content"') || `${before}${after}`.includes("\\")) return;
    this.#before = before;
    this.#after = after;
  }
}
