import { LRUCache } from "lru-cache";

/** Forgetting a ticket voids its approval, so the bound costs no safety. */
const MAX_REMEMBERED = 20_000;

/**
 * The one use of each approval that was decided at this gateway. It lies in memory, because a store
 * can go back to a state in which the approval was unused, and a running process cannot.
 */
export class Tickets {
  readonly #states = new LRUCache<string, "unspent" | "spent">({ max: MAX_REMEMBERED });

  /** False if this gateway has seen the approval decided before. */
  issue(id: string): boolean {
    if (this.has(id)) return false;
    this.#states.set(id, "unspent");
    return true;
  }

  has(id: string): boolean {
    return this.#states.has(id);
  }

  isSpent(id: string): boolean {
    return this.#states.peek(id) === "spent";
  }

  /** True once for each ticket that was issued. Either way, the id is then known as spent. */
  spend(id: string): boolean {
    const wasUnspent = this.#states.peek(id) === "unspent";
    this.#states.set(id, "spent");
    return wasUnspent;
  }
}
