export const MARK_LENGTH = 8;
/** Unpacking a list costs about as much as this many searches of its text. */
const MAX_SEARCHES = 32;

/** Distinct marks, run together in the order of their adding. It is unpacked only if it is much used. */
export class MarkList {
  #marks: string | Set<string>;
  #searchCount = 0;

  constructor(packed = "") {
    this.#marks = packed;
  }

  get packed(): string {
    return typeof this.#marks === "string" ? this.#marks : [...this.#marks].join("");
  }

  has(mark: string): boolean {
    const marks = this.#searchable();
    return typeof marks === "string" ? offsetIn(marks, mark) >= 0 : marks.has(mark);
  }

  delete(mark: string): void {
    const marks = this.#searchable();
    if (typeof marks !== "string") return void marks.delete(mark);
    const at = offsetIn(marks, mark);
    if (at >= 0) this.#marks = marks.slice(0, at) + marks.slice(at + MARK_LENGTH);
  }

  /** Adds it, or moves it to the end. */
  putLast(mark: string): void {
    this.delete(mark);
    if (typeof this.#marks === "string") this.#marks += mark;
    else this.#marks.add(mark);
  }

  #searchable(): string | Set<string> {
    if (typeof this.#marks === "string" && ++this.#searchCount > MAX_SEARCHES) {
      this.#marks = new Set(this.#marks.match(new RegExp(`.{${MARK_LENGTH}}`, "g")));
    }
    return this.#marks;
  }
}

/** The end of one mark and the start of the next are no mark. */
function offsetIn(packed: string, mark: string): number {
  let at = packed.indexOf(mark);
  while (at > 0 && at % MARK_LENGTH !== 0) at = packed.indexOf(mark, at + 1);
  return at;
}
