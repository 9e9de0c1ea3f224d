/** Finds where an object or list ends in a text that grows, reading each character once. */
export class JsonEnd {
  #index: number;
  #depth = 0;
  #isInString = false;

  /** `start` is the index of the opening bracket. */
  constructor(start: number) {
    this.#index = start;
  }

  /** The index after the closing bracket, once `text` has it. */
  findIn(text: string): number | undefined {
    while (this.#index < text.length) {
      const character = text[this.#index++];
      if (character === '"') this.#isInString = !this.#isInString;
      else if (this.#isInString) this.#index += character === "\\" ? 1 : 0;
      else if (character === "{" || character === "[") this.#depth++;
      else if ((character === "}" || character === "]") && --this.#depth === 0) return this.#index;
    }
    return undefined;
  }
}
