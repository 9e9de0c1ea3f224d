import { commonLength } from "../../kvcache/prefix-cache.ts";

interface Entry<Value> {
  readonly text: string;
  readonly value: Value;
  /** The longest other entry that this one starts with. */
  readonly parent: Entry<Value> | undefined;
}

/** Finds the longest of many texts that a query starts with, by binary search. */
export class PrefixIndex<Value> {
  readonly #entries: Entry<Value>[] = [];

  constructor(values: ReadonlyMap<string, Value>) {
    for (const [text, value] of [...values].sort(([left], [right]) => (left < right ? -1 : 1))) {
      this.#entries.push({ text, value, parent: longestPrefix(this.#entries.at(-1), text) });
    }
  }

  /** Whatever a query starts with, the last entry that sorts before it starts with that too. */
  longestPrefixOf(query: string): Value | undefined {
    return longestPrefix(this.#entries[this.#placeOf(query) - 1], query)?.value;
  }

  /** The entry that agrees with a query for longest is always one of its two neighbours in order. */
  closestTo(query: string): { value: Value; commonLength: number } | undefined {
    const place = this.#placeOf(query);
    const [closest] = this.#entries
      .slice(Math.max(0, place - 1), place + 1)
      .map(({ text, value }) => ({ value, commonLength: commonLength(text, query) }))
      .sort((left, right) => right.commonLength - left.commonLength);
    return closest;
  }

  /** How many entries sort before the query, or equal it. */
  #placeOf(query: string): number {
    let low = 0;
    let high = this.#entries.length;
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#entries[middle]?.text ?? "") <= query) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function longestPrefix<Value>(
  from: Entry<Value> | undefined,
  text: string,
): Entry<Value> | undefined {
  let entry = from;
  // V8's `startsWith` goes a character at a time, and a prompt has thousands.
  while (entry !== undefined && text.slice(0, entry.text.length) !== entry.text) {
    entry = entry.parent;
  }
  return entry;
}
