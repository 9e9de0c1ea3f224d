/**
 * For members that come and go with each request. A long-lived `Set` keeps leaving its table for a new
 * one. V8 takes the abandoned tables for live until a full collection, and with them every request that
 * they held, which it then copies twice instead of freeing.
 */
export class Bag<Item extends object> {
  readonly #items: Item[] = [];

  get size(): number {
    return this.#items.length;
  }

  add(item: Item): void {
    this.#items.push(item);
  }

  /** It does nothing if the item has gone already. */
  delete(item: Item): void {
    const index = this.#items.indexOf(item);
    const last = index < 0 ? undefined : this.#items.pop();
    if (last !== undefined && last !== item) this.#items[index] = last;
  }

  /** Over those that it holds now, in no order. They may be deleted meanwhile. */
  [Symbol.iterator](): Iterator<Item> {
    return this.#items.slice().values();
  }
}
