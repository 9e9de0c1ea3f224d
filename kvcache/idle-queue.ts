import { LRUCache } from "lru-cache";

/** Items in the order they were added, with constant-time removal from anywhere. */
export class IdleQueue<Item extends object> {
  #items: LRUCache<Item, Item> | undefined;

  get size(): number {
    return this.#items?.size ?? 0;
  }

  add(item: Item): void {
    // Bounded by size rather than count, so that nothing is allocated ahead or evicted for us.
    this.#items ??= new LRUCache({ maxSize: Number.MAX_SAFE_INTEGER, sizeCalculation: () => 1 });
    this.#items.set(item, item);
  }

  remove(item: Item): void {
    // Deleting its last entry makes lru-cache sweep arrays as long as it has ever been.
    if (this.#items?.size === 1 && this.#items.has(item)) this.#items = undefined;
    else this.#items?.delete(item);
  }

  oldest(): Item | undefined {
    return this.#items?.rvalues().next().value ?? undefined;
  }

  /** Oldest first. The queue must not change meanwhile. */
  *[Symbol.iterator](): Iterator<Item> {
    for (const item of this.#items?.rvalues() ?? []) if (item !== undefined) yield item;
  }
}
