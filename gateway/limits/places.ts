import type { Limits } from "../../proto/config/limits.ts";
import type { Priority } from "../../proto/config/policies.ts";
import { FairQueue, type QueuePath } from "../../proto/support/fair-queue.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { type Caller, queuePathOf } from "../identity/caller.ts";
import { type Cell, type Claim, type Commons, type Holder, ONE_THREAD } from "./commons.ts";
import { PriorityTurns } from "./priority-turns.ts";
import { type Caps, capsOf, Holdings } from "./shares.ts";

type Leave = () => void;

const NAME = "places";

interface Waiter {
  readonly caller: Holder;
  readonly priority: Priority;
  /** With an error, it leaves the queue. */
  settle(error?: unknown): void;
}

/** Bounds the requests in progress, overall and for each tenant and principal, behind a fair queue. */
export class Places {
  readonly #limits: Limits;
  readonly #clock: Clock;
  readonly #queue: FairQueue<Waiter>;
  readonly #commons: Commons;
  readonly #turns = new PriorityTurns({ value: 0 });
  readonly #running: Holdings;
  readonly #aside: Holdings;
  readonly #queued: Cell;
  #queuedBatchCount = 0;

  constructor(limits: Limits, clock: Clock, commons = ONE_THREAD) {
    this.#limits = limits;
    this.#clock = clock;
    this.#commons = commons;
    this.#running = new Holdings(NAME, commons);
    this.#aside = new Holdings(`${NAME} aside`, commons);
    this.#queued = commons.cell(`${NAME} queued`);
    this.#queue = new FairQueue(
      () => clock.nowMs(),
      (path) => this.#running.at(path),
    );
    commons.queues?.set(NAME, (step) => this.#free(step));
  }

  get runningCount(): number {
    return this.#running.total;
  }

  get queuedCount(): number {
    return this.#queued.value;
  }

  /** Those that have given up their places to wait for a seat on a model. */
  get asideCount(): number {
    return this.#aside.total;
  }

  /** Takes a place, at once or after a wait, and gives the function that frees it again. */
  enter(caller: Caller, signal: Signal, priority = caller.policy.priority): Leave | Promise<Leave> {
    return this.admit(caller, priority, signal);
  }

  /** The same, for a request that may be another thread's. */
  admit(holder: Holder, priority: Priority, signal: Signal): Leave | Promise<Leave> {
    return this.#commons.exclusively(() => {
      // Places are handed on as they come free, so room here means that nobody could have used it.
      if (this.runningCount < this.#limits.maxRequests && this.#isWithinShare(holder)) {
        return this.#occupy({ holder, priority });
      }
      signal.throwIfAborted();
      const { main } = this.#commons;
      if (main) return main.wait({ holder, priority }, signal).then(({ free }) => free);
      this.#makeRoomInQueue(holder);
      return this.#wait(holder, priority, signal);
    });
  }

  /**
   * Takes room to wait for a seat, of which there is as much as there are places, in the same shares.
   * Batch work may fill only half, so that it never has an interactive request refused.
   */
  stepAside(caller: Holder, priority: Priority): Leave {
    const { tenant, principal } = this.#capsOf(caller);
    const partOf = (count: number): number => (priority === "batch" ? Math.ceil(count / 2) : count);
    this.#commons.exclusively(() => {
      if (
        !this.#aside.allows(caller, { tenant: partOf(tenant), principal: partOf(principal) }, 1)
      ) {
        const message = "Too many of your requests are waiting for a model.";
        throw new GatewayError("too_many_requests", message, { retryAfterMs: 1000 });
      }
      if (this.#aside.total >= partOf(this.#limits.maxRequests)) throw shed("queue_full");
      this.#aside.add(caller, 1);
    });
    return () => this.#commons.exclusively(() => this.#aside.add(caller, -1));
  }

  #capsOf({ neighbours }: Holder): Caps {
    const { maxRequests, maxRequestsPerParty: principal } = this.#limits;
    const caps = capsOf(neighbours, this.#limits, maxRequests, Math.ceil(maxRequests / 2));
    return principal === undefined ? caps : { tenant: Math.max(caps.tenant, principal), principal };
  }

  #isWithinShare(caller: Holder): boolean {
    return this.#running.allows(caller, this.#capsOf(caller), 1);
  }

  #occupy(claim: Claim): Leave {
    const stop = this.#queue.start(queuePathOf(claim.holder));
    this.#running.add(claim.holder, 1);
    return () => {
      stop();
      this.#free(claim);
    };
  }

  #free({ holder, priority }: Claim): void {
    this.#commons.exclusively(() => {
      const { main } = this.#commons;
      const isAwaited = this.queuedCount > 0;
      if (main && isAwaited) {
        return main.advance(NAME, { holder, priority, from: "started", to: "freed" });
      }
      const wasFull = this.runningCount >= this.#limits.maxRequests;
      this.#running.add(holder, -1);
      // Unless every place was taken, only this tenant's waiters can have gained room.
      if (isAwaited) this.#handOn(wasFull ? [] : [holder.identity.tenant]);
    });
  }

  #handOn(within: QueuePath): void {
    const nextOf = (priority: Priority): Waiter | undefined =>
      this.#queue.take(
        (_path, waiter) => waiter.priority === priority && this.#isWithinShare(waiter.caller),
        within,
      );
    const isBatchWaiting = this.#queuedBatchCount > 0;
    const due = isBatchWaiting && this.#turns.isBatchDue ? nextOf("batch") : undefined;
    const next = due ?? nextOf("interactive") ?? (isBatchWaiting ? nextOf("batch") : undefined);
    if (next === undefined) return;
    this.#turns.noteTurn(next.priority, isBatchWaiting);
    next.settle();
  }

  /** A full queue sheds from whoever has most in it, so a flood cannot lock others out. */
  #makeRoomInQueue(caller: Holder): void {
    const { maxQueuedPerParty, maxQueuedRequests } = this.#limits;
    const path = queuePathOf(caller);
    if (this.#queue.waitingIn(path) >= maxQueuedPerParty) {
      if (this.#isWithinShare(caller)) throw shed("queue_full");
      const message = `You have ${this.#running.at(path)} requests running, and a full queue.`;
      throw new GatewayError("too_many_requests", message, { retryAfterMs: 1000 });
    }
    if (this.queuedCount < maxQueuedRequests) return;
    const displaced = this.#queue.displacedBy(path);
    if (displaced === undefined) throw shed("queue_full");
    displaced.settle(shed("queue_full"));
  }

  #wait(caller: Holder, priority: Priority, signal: Signal): Promise<Leave> {
    // A line of its own keeps a user's batch work from standing before its other requests.
    const path = priority === "batch" ? [...queuePathOf(caller), priority] : queuePathOf(caller);
    const batchCount = priority === "batch" ? 1 : 0;
    return new Promise((resolve, reject) => {
      const waiter: Waiter = {
        caller,
        priority,
        settle: (error) => {
          cancelTimer();
          signal.removeEventListener("abort", onAbort);
          this.#queue.remove(path, waiter);
          this.#queuedBatchCount -= batchCount;
          this.#queued.value = this.#queue.waitingIn();
          if (error === undefined) resolve(this.#occupy({ holder: caller, priority }));
          else reject(error);
        },
      };
      const onAbort = (): void => waiter.settle(signal.reason);
      const giveUp = (): void => waiter.settle(shed("queue_wait"));
      const cancelTimer = this.#clock.after(this.#limits.maxQueueWaitMs, giveUp);
      signal.addEventListener("abort", onAbort);
      this.#queue.add(path, waiter);
      this.#queuedBatchCount += batchCount;
      this.#queued.value = this.#queue.waitingIn();
    });
  }
}

function shed(rule: string): GatewayError {
  const message = "The gateway is at its limit. Try again shortly.";
  return new GatewayError("overloaded", message, { rule });
}
