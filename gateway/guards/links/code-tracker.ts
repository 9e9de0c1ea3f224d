// No renderer makes links inside code. This knows only the plainest ways to write it, on which they
// all agree, and takes everything else for prose.

const MAX_LINE_LENGTH = 2048;
const LINE_END = /\r\n?|\n/;
const BLANK = /^[ \t]*$/;
const OPENING_FENCE = /^( {0,3})(`{3,}|~{3,})[\w+#. -]*$/;
const BARE_FENCE = /^([ \t]*)(`+|~+)[ \t]*$/;
/** Another fence, HTML or mathematics, perhaps in a list or a quotation. Each can hide a fence. */
const OTHER_BLOCK = /^[\s>+*\d.)-]*(?:```|~~~|<[a-z/!?]|\$\$|\\\[|:::)/i;
const ONLY_MARKERS = /^[\s>+*\d.)-]*.{0,2}$/;
/** Whole spans, between text that cannot swallow a backtick. A table's `|` would end a span. */
const CLOSED_SPANS = String.raw`^(?:(?!//|www\.|\]\()[^\x60\\<@]|\x60[^\x60|]+\x60(?!\x60))*`;
const OUTSIDE_SPAN = new RegExp(`${CLOSED_SPANS}$`, "i");
const INSIDE_SPAN = new RegExp(String.raw`${CLOSED_SPANS}\x60[^\x60|]*$`, "i");
const SPAN_END = /^[^`|]*`(?!`)/;

interface Fence {
  readonly indent: string;
  readonly marks: string;
}

/** What is certain about the position where a word stands. */
export interface WordPosition {
  /** What comes before the word on its line, as far as that is known. */
  readonly lineStart: string;
  isCode(word: string, at: number): boolean;
}

export const UNKNOWN_POSITION: WordPosition = { lineStart: "", isCode: () => false };

/** Follows the text that the reader has been sent, and is the position of the next word. */
export class CodeTracker implements WordPosition {
  #line = "";
  #followsReturn = false;
  #fence: Fence | undefined;
  /** Nothing later can show whether a fence is open. */
  #hasLostFences = false;
  /** A span may be open, until the paragraph ends. */
  #hasLostSpans = false;
  #isLineWhole = true;

  get lineStart(): string {
    return this.#isLineWhole ? this.#line : "";
  }

  isCode(word: string, at: number): boolean {
    if (this.#fence !== undefined) return this.#line.startsWith(this.#fence.indent);
    if (this.#hasLostSpans || !this.#isLineWhole) return false;
    return SPAN_END.test(word.slice(at)) && INSIDE_SPAN.test(this.#line + word.slice(0, at));
  }

  add(text: string): void {
    if (text === "") return;
    const fresh = this.#followsReturn ? text.replace(/^\n/, "") : text;
    this.#followsReturn = text.endsWith("\r");
    for (const [index, part] of fresh.split(LINE_END).entries()) {
      if (index > 0) this.#endLine();
      const room = MAX_LINE_LENGTH - this.#line.length;
      this.#line += part.slice(0, room);
      if (part.length > room) this.#cutLine();
    }
  }

  /** What comes next may be shown by itself, or after what came before. */
  interrupt(): void {
    if (this.#fence !== undefined || this.#line !== "") this.#loseFences();
    this.#isLineWhole = this.#line === "";
  }

  #cutLine(): void {
    if (!this.#isLineWhole) return;
    this.#isLineWhole = false;
    if (ONLY_MARKERS.test(this.#line) || OTHER_BLOCK.test(this.#line)) this.#loseFences();
  }

  #endLine(): void {
    const line = this.#line;
    if (this.#fence === undefined) this.#endProse(line);
    else if (!BLANK.test(line)) this.#endCode(line, this.#fence);
    this.#line = "";
    this.#isLineWhole = true;
  }

  #endProse(line: string): void {
    const [, indent = "", marks] = OPENING_FENCE.exec(line) ?? [];
    if (marks !== undefined && !this.#hasLostFences) this.#fence = { indent, marks };
    else if (OTHER_BLOCK.test(line)) this.#loseFences();
    else if (!this.#isLineWhole || !OUTSIDE_SPAN.test(line)) this.#hasLostSpans = true;
    else if (BLANK.test(line)) this.#hasLostSpans = false;
  }

  /** An indented fence may be in a list, where less indent ends it, and a closing one may have more. */
  #endCode(line: string, fence: Fence): void {
    const [, indent, marks = ""] = BARE_FENCE.exec(line) ?? [];
    const mayClose = marks.startsWith(fence.marks) && !line.startsWith(`${fence.indent}    `);
    if (mayClose && indent === fence.indent) {
      this.#fence = undefined;
      this.#hasLostSpans = false;
    } else if (mayClose || !line.startsWith(fence.indent)) {
      this.#loseFences();
    }
  }

  #loseFences(): void {
    this.#fence = undefined;
    this.#hasLostFences = true;
    this.#hasLostSpans = true;
  }
}
