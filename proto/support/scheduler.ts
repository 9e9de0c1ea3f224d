import { FairQueue, type QueuePath } from "./fair-queue.ts";

/** The part of an AbortSignal that a wait needs. */
interface Signal extends Pick<AbortSignal, "reason" | "throwIfAborted"> {
  addEventListener(type: "abort", listener: () => void): void;
  removeEventListener(type: "abort", listener: () => void): void;
}

/**
 * Runs work on something that callers share, in the order of a fair queue, and charges each path
 * the time that its work takes. A path names a tenant, one of its users, and a party.
 */
export class Scheduler {
  readonly queue: FairQueue<() => void>;
  readonly #mayStart: (path: QueuePath) => boolean;
  #isHandingOver = false;

  /** Unless `mayStart` says otherwise, one piece of work runs at a time. */
  constructor(nowMs: () => number, mayStart?: (path: QueuePath) => boolean) {
    this.queue = new FairQueue(nowMs);
    this.#mayStart = mayStart ?? (() => this.queue.runningIn() === 0);
  }

  /** Waits for the path's turn, and runs `work`. `signal` ends the wait, but not the work. */
  async run<Result>(path: QueuePath, signal: Signal, work: () => Promise<Result>): Promise<Result> {
    signal.throwIfAborted();
    const endTurn = await this.#turnOf(path, signal);
    try {
      signal.throwIfAborted();
      return await work();
    } finally {
      endTurn();
      // Deferred, so that the request which just ran can ask again and be weighed with the rest.
      this.#isHandingOver = true;
      setImmediate(() => {
        this.#isHandingOver = false;
        this.startWaiting();
      });
    }
  }

  /** Starts whatever may start. Call it when `mayStart` may have a new answer. */
  startWaiting(): void {
    while (!this.#isHandingOver) {
      const start = this.queue.take(this.#mayStart);
      if (start === undefined) return;
      start();
    }
  }

  #turnOf(path: QueuePath, signal: Signal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      const start = (): void => {
        signal.removeEventListener("abort", giveUp);
        resolve(this.queue.start(path));
      };
      const giveUp = (): void => {
        this.queue.remove(path, start);
        reject(signal.reason);
      };
      signal.addEventListener("abort", giveUp);
      this.queue.add(path, start);
      this.startWaiting();
    });
  }
}

export const tenantOf = (path: QueuePath): QueuePath => path.slice(0, 1);
export const userOf = (path: QueuePath): QueuePath => path.slice(0, 2);
