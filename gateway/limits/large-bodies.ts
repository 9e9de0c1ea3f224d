import type { Limits } from "../../proto/config/limits.ts";
import { FairQueue } from "../../proto/support/fair-queue.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { nextTurn } from "../core/next-turn.ts";
import { type Caller, queuePathOf } from "../identity/caller.ts";

/** Parsing a body of this size, or writing it out for an engine, holds up every other request. */
export const LARGE_BODY_BYTES = 1024 * 1024;
/** Leaves three quarters of the event loop to everything else. */
const REST_PER_BUSY_MS = 3;

/** Shares the event loop: a tenant's large bodies go one at a time, with a rest after each. */
export class LargeBodies {
  readonly #limits: Limits;
  readonly #clock: Clock;
  readonly #queue: FairQueue<() => void>;

  constructor(limits: Limits, clock: Clock) {
    this.#limits = limits;
    this.#clock = clock;
    this.#queue = new FairQueue(() => clock.nowMs());
  }

  /** The tenant's share of buffered bytes bounds how many can wait. */
  async awaitTurn(caller: Caller, signal: Signal): Promise<void> {
    if (!caller.neighbours.hasOtherTenants || this.#limits.tenantShare === 1) return;
    signal.throwIfAborted();
    if (this.#queue.runningIn([caller.identity.tenant]) === 0) return void this.#occupy(caller);

    await new Promise<void>((resolve, reject) => {
      const begin = (): void => {
        signal.removeEventListener("abort", onAbort);
        void this.#occupy(caller);
        resolve();
      };
      const onAbort = (): void => {
        this.#queue.remove(queuePathOf(caller), begin);
        reject(signal.reason);
      };
      signal.addEventListener("abort", onAbort);
      this.#queue.add(queuePathOf(caller), begin);
    });
  }

  async #occupy(caller: Caller): Promise<void> {
    const stop = this.#queue.start(queuePathOf(caller));
    const startedMs = this.#clock.nowMs();
    // The body is parsed in this turn, and written out in the next.
    await nextTurn();
    await nextTurn();
    const handOn = (): void => {
      stop();
      this.#queue.take(undefined, [caller.identity.tenant])?.();
    };
    this.#clock.after(REST_PER_BUSY_MS * (this.#clock.nowMs() - startedMs), handOn, true);
  }
}
