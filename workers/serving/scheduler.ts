import { FairShare, type Lane } from "./fair-share.ts";

interface Waiter {
  readonly lane: Lane;
  readonly start: () => void;
}

/** One request's access to a thread that runs one thing at a time. */
export interface Turns {
  /** Waits for this request's turn, runs `work` alone, and charges it the time taken. */
  take<Result>(work: () => Promise<Result>): Promise<Result>;
  leave(): void;
}

/** Interleaves requests' steps on one thread, fairly by time used. */
export class Scheduler {
  readonly #shares = new FairShare();
  readonly #waiters = new Set<Waiter>();
  readonly #nowMs: () => number;
  #isBusy = false;

  constructor(nowMs: () => number) {
    this.#nowMs = nowMs;
  }

  join(lane: Lane): Turns {
    this.#shares.join(lane);
    return {
      take: (work) => this.#take(lane, work),
      leave: () => this.#shares.leave(lane),
    };
  }

  async #take<Result>(lane: Lane, work: () => Promise<Result>): Promise<Result> {
    if (this.#isBusy) await new Promise<void>((start) => this.#waiters.add({ lane, start }));
    this.#isBusy = true;
    const startedMs = this.#nowMs();
    try {
      return await work();
    } finally {
      this.#shares.charge(lane, this.#nowMs() - startedMs);
      // Deferred, so that the request which just ran can ask again and be weighed with the rest.
      setImmediate(() => this.#handOver());
    }
  }

  #handOver(): void {
    const next = this.#shares.pick(this.#waiters);
    if (next === undefined) {
      this.#isBusy = false;
      return;
    }
    this.#waiters.delete(next);
    next.start();
  }
}
