/** A queue. An array would do, but taking from the front of a long one moves all the rest. */
export class Fifo<Item> {
  #items: (Item | undefined)[] = [];
  #takenCount = 0;

  get length(): number {
    return this.#items.length - this.#takenCount;
  }

  push(item: Item): void {
    this.#items.push(item);
  }

  peek(): Item | undefined {
    return this.#items[this.#takenCount];
  }

  take(): Item | undefined {
    if (this.length === 0) return undefined;
    const item = this.#items[this.#takenCount];
    this.#items[this.#takenCount++] = undefined;
    if (this.length === 0) [this.#items, this.#takenCount] = [[], 0];
    return item;
  }
}
