import { commonLength } from "../../kvcache/prefix-cache.ts";

/** The prompts that a double for an engine holds. Each entry has a `prompt`, and whatever else it is given. */
export class PromptCache {
  #entries = [];
  #capacity;

  constructor(capacity = 256) {
    this.#capacity = capacity;
  }

  [Symbol.iterator]() {
    return this.#entries.values();
  }

  add(entry) {
    this.#entries.push(entry);
    if (this.#entries.length > this.#capacity) this.#entries.shift();
  }

  /** Each entry that `mayRead` allows, with the length of the whole blocks that it has in common. */
  matches(prompt, blockLength, mayRead) {
    return this.#entries.filter(mayRead).map((entry) => {
      const length = commonLength(entry.prompt, prompt);
      return { entry, length: length - (length % blockLength) };
    });
  }

  /** `isUnwanted` is also told how many entries are newer. Returns how many went. */
  drop(isUnwanted) {
    const before = this.#entries;
    this.#entries = before.filter((entry, index) => !isUnwanted(entry, before.length - 1 - index));
    return before.length - this.#entries.length;
  }
}
