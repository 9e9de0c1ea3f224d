import { z } from "zod";
import { isJsonObject } from "../../proto/support/json.ts";
import { CLOSE_TAG, OPEN_TAG } from "./call-syntax.ts";
import { JsonEnd } from "./json-end.ts";

export interface Call {
  readonly name: string;
  /** JSON text. */
  readonly arguments: string;
}

type State =
  /** At the start or after a call, where a call needs no tag. */
  | { readonly kind: "opening" | "text" }
  | { readonly kind: "call"; readonly start: number; readonly end: JsonEnd };

/** Mistral's is usually a special token, which has no text. */
const MARKERS = [OPEN_TAG, "[TOOL_CALLS]"];
const AFTER_CALL = new RegExp(`^(?:[\\s;]|${CLOSE_TAG})+`);

const argumentsSchema = z.custom<object>(isJsonObject);
const callSchema = z.object({
  name: z.string(),
  arguments: argumentsSchema.optional(),
  parameters: argumentsSchema.optional(),
});

/** Separates a reply's tool calls from its text. How the reply is cut up makes no difference. */
export class CallParser {
  readonly calls: Call[] = [];
  readonly #names: readonly string[];
  /** How an unmarked call may begin, without its white space. */
  readonly #bareOpenings: readonly string[];
  readonly #findsTagsInText: boolean;
  #state: State = { kind: "opening" };
  #held = "";

  /** In a reply that `isConstrained`, a tag that follows other text is inside a JSON string. */
  constructor(names: readonly string[], isConstrained: boolean) {
    this.#names = names;
    this.#findsTagsInText = !isConstrained;
    this.#bareOpenings = names.flatMap((name) => {
      const field = withoutSpace(`"name":${JSON.stringify(name)}`);
      return [`{${field}`, `[{${field}`, `{"type":"function",${field}`];
    });
  }

  /** Adds text, and returns what is now known not to be part of a call. */
  push(text: string): string {
    this.#held += text;
    let released = "";
    for (let before: State | undefined; before !== this.#state; ) {
      before = this.#state;
      if (before.kind === "call") released += this.#readCall(before.start, before.end);
      else released += before.kind === "text" ? this.#readText() : this.#readOpening();
    }
    return released;
  }

  /** The text still held at the end. Half a call is dropped, unless the model ended it there. */
  flush(isCutOff: boolean): string {
    const { kind } = this.#state;
    const followsCall = kind === "opening" && this.calls.length > 0;
    if (followsCall && CLOSE_TAG.startsWith(this.#held)) return "";
    const mayBeCall = kind === "call" || (kind === "opening" && this.#held.trim() !== "");
    return isCutOff && mayBeCall ? "" : this.#held;
  }

  #readOpening(): string {
    if (this.calls.length > 0) {
      this.#held = this.#held.replace(AFTER_CALL, "");
      if (CLOSE_TAG.startsWith(this.#held)) return "";
    }
    const text = this.#held.trimStart();
    const marker = MARKERS.find((known) => text.startsWith(known));
    if (marker !== undefined) {
      const body = text.slice(marker.length).trimStart();
      if (body === "") return "";
      const start = this.#held.length - body.length;
      if (!/^[{[]/.test(body)) return this.#releaseAsText(start);
      this.#state = { kind: "call", start, end: new JsonEnd(start) };
      return "";
    }

    const squeezed = withoutSpace(text);
    const start = this.#held.length - text.length;
    if (this.#bareOpenings.some((opening) => squeezed.startsWith(opening))) {
      this.#state = { kind: "call", start, end: new JsonEnd(start) };
      return "";
    }
    const mayBecomeCall =
      MARKERS.some((known) => known.startsWith(text)) ||
      this.#bareOpenings.some((opening) => opening.startsWith(squeezed));
    return mayBecomeCall ? "" : this.#releaseAsText(0);
  }

  #readText(): string {
    if (!this.#findsTagsInText) return this.#take(this.#held.length);
    const tagAt = this.#held.indexOf(OPEN_TAG);
    if (tagAt >= 0) {
      this.#state = { kind: "opening" };
      return this.#take(tagAt);
    }
    const lastAt = this.#held.lastIndexOf("<");
    const mayBecomeTag = lastAt >= 0 && OPEN_TAG.startsWith(this.#held.slice(lastAt));
    return this.#take(mayBecomeTag ? lastAt : this.#held.length);
  }

  #readCall(start: number, finder: JsonEnd): string {
    const end = finder.findIn(this.#held);
    if (end === undefined) return "";
    const calls = callsIn(this.#held.slice(start, end));
    if (calls.length === 0 || calls.some(({ name }) => !this.#names.includes(name))) {
      return this.#releaseAsText(end);
    }
    this.calls.push(...calls);
    this.#take(end);
    this.#state = { kind: "opening" };
    return "";
  }

  #releaseAsText(length: number): string {
    this.#state = { kind: "text" };
    return this.#take(length);
  }

  #take(length: number): string {
    const taken = this.#held.slice(0, length);
    this.#held = this.#held.slice(length);
    return taken;
  }
}

const withoutSpace = (text: string): string => text.replace(/\s/g, "");

/** None, unless `json` is a call or a list of them. */
function callsIn(json: string): Call[] {
  try {
    const calls = z.array(callSchema).parse([JSON.parse(json)].flat());
    return calls.map((call) => ({
      name: call.name,
      arguments: JSON.stringify(call.arguments ?? call.parameters ?? {}),
    }));
  } catch {
    return [];
  }
}
