import { Refusal } from "../refusal.ts";
import type { Lane } from "./fair-share.ts";

const MAX_WAITING = 1024;
const MAX_WAITING_PER_TENANT = 512;
const MAX_WAITING_PER_CALLER = 256;

interface Ticket {
  readonly tenant: string;
  readonly caller: string;
  readonly admit: () => void;
}

/**
 * Decides which requests hold working memory. One caller, meaning the first two names of a lane,
 * holds at most half of the places, and the last quarter are kept for tenants that hold none. A free
 * place goes to whoever has fewest.
 */
export class MemoryPlaces {
  readonly #places: number;
  readonly #waiting = new Set<Ticket>();
  readonly #running = new Set<Ticket>();

  constructor(places: number) {
    this.#places = places;
  }

  get waitingCount(): number {
    return this.#waiting.size;
  }

  get runningCount(): number {
    return this.#running.size;
  }

  /** Waits for a place, and holds it while `work` runs. */
  async run<Result>(lane: Lane, signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    signal.throwIfAborted();
    let admit = (): void => {};
    const turn = new Promise<void>((resolve) => {
      admit = resolve;
    });
    const ticket = { tenant: lane[0] ?? "", caller: lane.slice(0, 2).join(" "), admit };
    this.#enqueue(ticket);
    signal.addEventListener("abort", admit);
    try {
      await turn;
      signal.throwIfAborted();
      return await work();
    } finally {
      signal.removeEventListener("abort", admit);
      this.#waiting.delete(ticket);
      this.#running.delete(ticket);
      this.#fillPlaces();
    }
  }

  #enqueue(ticket: Ticket): void {
    const isFull =
      this.#waiting.size >= MAX_WAITING ||
      countAlike(this.#waiting, ticket, "tenant") >= MAX_WAITING_PER_TENANT ||
      countAlike(this.#waiting, ticket, "caller") >= MAX_WAITING_PER_CALLER;
    if (isFull) throw new Refusal("overloaded", "The model's queue is full. Try again shortly.");
    this.#waiting.add(ticket);
    this.#fillPlaces();
  }

  #fillPlaces(): void {
    while (this.#running.size < this.#places) {
      const ticket = this.#mostDeserving();
      if (ticket === undefined) return;
      this.#waiting.delete(ticket);
      this.#running.add(ticket);
      ticket.admit();
      this.#sendToBack(ticket.caller);
    }
  }

  #mostDeserving(): Ticket | undefined {
    const isNearlyFull = this.#places - this.#running.size <= this.#places / 4;
    let best: Ticket | undefined;
    let bestRank = Number.POSITIVE_INFINITY;
    for (const ticket of this.#waiting) {
      const callerPlaces = countAlike(this.#running, ticket, "caller");
      const tenantPlaces = countAlike(this.#running, ticket, "tenant");
      if (callerPlaces >= Math.ceil(this.#places / 2) || (isNearlyFull && tenantPlaces > 0))
        continue;
      const rank = tenantPlaces * this.#places + callerPlaces;
      if (rank < bestRank) [best, bestRank] = [ticket, rank];
    }
    return best;
  }

  /** Callers that rank equally then take turns, however many requests each has queued. */
  #sendToBack(caller: string): void {
    for (const ticket of [...this.#waiting].filter((waiting) => waiting.caller === caller)) {
      this.#waiting.delete(ticket);
      this.#waiting.add(ticket);
    }
  }
}

function countAlike(tickets: Iterable<Ticket>, like: Ticket, key: "tenant" | "caller"): number {
  let count = 0;
  for (const ticket of tickets) if (ticket[key] === like[key]) count++;
  return count;
}
