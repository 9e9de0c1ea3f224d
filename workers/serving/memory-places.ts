import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { Scheduler, tenantOf, userOf } from "../../proto/support/scheduler.ts";
import { Refusal } from "../../proto/worker/refusal.ts";

const MAX_WAITING = 1024;
const MAX_WAITING_PER_TENANT = 512;
const MAX_WAITING_PER_USER = 256;

/**
 * Bounds the requests that hold working memory: each needs one of a fixed number of places. One
 * user holds at most half of them, and the last quarter are kept for tenants that hold none.
 */
export class MemoryPlaces {
  readonly #placeCount: number;
  readonly #scheduler: Scheduler;

  constructor(placeCount: number, nowMs: () => number) {
    this.#placeCount = placeCount;
    this.#scheduler = new Scheduler(nowMs, (path) => this.#hasPlaceFor(path));
  }

  get waitingCount(): number {
    return this.#scheduler.queue.waitingIn();
  }

  get runningCount(): number {
    return this.#scheduler.queue.runningIn();
  }

  /** Waits for a place, and holds it while `work` runs. */
  async run<Result>(
    path: QueuePath,
    signal: AbortSignal,
    work: () => Promise<Result>,
  ): Promise<Result> {
    const { queue } = this.#scheduler;
    const isFull =
      queue.waitingIn() >= MAX_WAITING ||
      queue.waitingIn(tenantOf(path)) >= MAX_WAITING_PER_TENANT ||
      queue.waitingIn(userOf(path)) >= MAX_WAITING_PER_USER;
    if (isFull) throw new Refusal("overloaded", "The model's queue is full. Try again shortly.");
    return this.#scheduler.run(path, signal, work);
  }

  #hasPlaceFor(path: QueuePath): boolean {
    const { queue } = this.#scheduler;
    const keptForOthers = queue.runningIn(tenantOf(path)) > 0 ? this.#placeCount / 4 : 0;
    const isFree = this.#placeCount - queue.runningIn() > keptForOthers;
    return isFree && queue.runningIn(userOf(path)) < this.#placeCount / 2;
  }
}
