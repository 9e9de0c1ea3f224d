import { LRUCache } from "lru-cache";

/** Forgetting a ticket voids its approval, so the bound costs no safety. */
const MAX_REMEMBERED = 20_000;

/**
 * The one use of each approval that was decided at this gateway. It lies in memory, because a store
 * can go back to a state in which the approval was unused, and a running process cannot.
 */
export class Tickets {
  readonly #tickets = new LRUCache<string, { isSpent: boolean; usedAtMs?: number }>({
    max: MAX_REMEMBERED,
  });

  /** False if this gateway has seen the approval decided before. */
  issue(id: string): boolean {
    if (this.has(id)) return false;
    this.#tickets.set(id, { isSpent: false });
    return true;
  }

  has(id: string): boolean {
    return this.#tickets.has(id);
  }

  isSpent(id: string): boolean {
    return this.#tickets.peek(id)?.isSpent === true;
  }

  usedAtMsOf(id: string): number | undefined {
    return this.#tickets.peek(id)?.usedAtMs;
  }

  /** True once for each ticket that was issued. Either way, the id is then known as spent. */
  spend(id: string, usedAtMs = this.usedAtMsOf(id)): boolean {
    const wasUnspent = this.#tickets.peek(id)?.isSpent === false;
    this.#tickets.set(id, { isSpent: true, usedAtMs });
    return wasUnspent;
  }
}
