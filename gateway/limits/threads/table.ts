/** In a table that is a quarter full, the chance of this many taken slots in a row is under 1e-17. */
const WINDOW_SLOTS = 64;
const SLOT_BYTES = 2 * Float64Array.BYTES_PER_ELEMENT;
const UNUSED = 0;

/**
 * Numbers in shared memory, under keys that are positive and evenly spread. A new key replaces the
 * least value near it, which is a count that has fallen to zero, or the bucket that has been full for
 * longest. Its user holds the lock.
 */
export class Table {
  readonly #keys: Float64Array;
  readonly #values: Float64Array;
  readonly #mask: number;

  static memoryFor(entryCount: number): SharedArrayBuffer {
    const slotCount = 2 ** Math.ceil(Math.log2(4 * entryCount));
    return new SharedArrayBuffer(slotCount * SLOT_BYTES);
  }

  constructor(memory: SharedArrayBuffer) {
    const slotCount = memory.byteLength / SLOT_BYTES;
    this.#keys = new Float64Array(memory, 0, slotCount);
    this.#values = new Float64Array(memory, memory.byteLength / 2);
    this.#mask = slotCount - 1;
  }

  get(key: number): number | undefined {
    const slot = this.#slotOf(key);
    return this.#keys[slot] === key ? this.#values[slot] : undefined;
  }

  set(key: number, value: number): void {
    const slot = this.#slotOf(key);
    this.#keys[slot] = key;
    this.#values[slot] = value;
  }

  /** The slot that has the key, or else the one that it would take. */
  #slotOf(key: number): number {
    const first = key & this.#mask;
    let least = first;
    for (let offset = 0; offset < WINDOW_SLOTS; offset++) {
      const slot = (first + offset) & this.#mask;
      if (this.#keys[slot] === key || this.#keys[slot] === UNUSED) return slot;
      if (Number(this.#values[slot]) < Number(this.#values[least])) least = slot;
    }
    return least;
  }
}
