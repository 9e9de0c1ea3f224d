import { type Counts, isNothing, NO_COUNTS, sumOf } from "./counts.ts";
import type { UsageStore } from "./usage-store.ts";

/** Counts that are set aside in some holders' rows. */
export interface Hold {
  readonly ids: ReadonlySet<string>;
  readonly counts: Counts;
}

/** What this gateway has set aside, and what the others had when it last asked. */
export class Holds {
  readonly #store: UsageStore;
  readonly #own = new Map<string, Counts>();
  #others = new Map<string, Counts>();
  /** The rows that the store has yet to hear of. */
  #changed = new Set<string>();

  constructor(store: UsageStore) {
    this.#store = store;
  }

  get hasNews(): boolean {
    return this.#changed.size > 0;
  }

  /** On all gateways together. */
  of(id: string): Counts {
    return sumOf(this.#others.get(id), this.#own.get(id) ?? NO_COUNTS);
  }

  add({ ids, counts }: Hold): void {
    for (const id of ids) this.#change(id, counts);
  }

  remove({ ids, counts }: Hold): void {
    const opposite = counts.map((count) => -count);
    for (const id of ids) this.#change(id, opposite);
  }

  /** The store forgets a gateway that falls silent. */
  renew(): void {
    for (const id of this.#own.keys()) this.#changed.add(id);
  }

  /** Tells the store what has changed, and learns what the others hold in `ids`. */
  async exchange(ids: readonly string[]): Promise<void> {
    const told = [...new Set([...this.#changed, ...ids])];
    this.#changed = new Set();
    const own = new Map(told.map((id) => [id, this.#own.get(id) ?? NO_COUNTS]));
    // If this fails, `renew` tells the store again, and what was given back lapses by itself.
    this.#others = await this.#store.exchangeHolds(own);
  }

  #change(id: string, counts: Counts): void {
    const sum = sumOf(this.#own.get(id), counts);
    if (isNothing(sum)) this.#own.delete(id);
    else this.#own.set(id, sum);
    this.#changed.add(id);
  }
}
