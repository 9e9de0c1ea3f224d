import { randomBytes } from "node:crypto";
import { type RawText, TextHolder } from "../../../../core/raw-text.ts";
import type { EncodedPrompt } from "./sealed.ts";

/** It never leaves the process, so no caller can write it. */
const MARK = `~${randomBytes(15).toString("base64url")}`;
const MARK_BYTES = Buffer.from(MARK);

/** The undecoded texts of one body. They must be marked in the order in which it is written. */
export class RawTexts {
  readonly #texts: RawText[] = [];

  /** A string to write in place of the text of `holder`, if that is undecoded. */
  markFor(holder: object): string | undefined {
    const raw = TextHolder.rawIn(holder);
    if (raw === undefined) return undefined;
    this.#texts.push(raw);
    return MARK;
  }

  /** `json` with each mark replaced by its text. */
  promptOf(kind: EncodedPrompt["kind"], json: Buffer): EncodedPrompt {
    if (this.#texts.length === 0) return { kind, json };
    const pieces: Buffer[] = [];
    let from = 0;
    for (const text of this.#texts) {
      const at = json.indexOf(MARK_BYTES, from);
      if (at < 0) throw new Error("A text was marked and not written.");
      pieces.push(json.subarray(from, at), text.wellFormedJson);
      from = at + MARK_BYTES.length;
    }
    if (json.includes(MARK_BYTES, from)) throw new Error("A mark stands for no text.");
    pieces.push(json.subarray(from));
    return new PromptInPieces(kind, pieces);
  }
}

/** Most prompts are only ever copied once, into the request that generates from them. */
class PromptInPieces implements EncodedPrompt {
  #pieces: readonly Buffer[];

  constructor(
    readonly kind: EncodedPrompt["kind"],
    pieces: readonly Buffer[],
  ) {
    this.#pieces = pieces;
  }

  get pieces(): readonly Buffer[] {
    return this.#pieces;
  }

  get json(): Buffer {
    if (this.#pieces.length > 1) this.#pieces = [Buffer.concat(this.#pieces)];
    return this.#pieces[0] as Buffer;
  }
}
