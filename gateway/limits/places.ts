import type { Limits } from "../../proto/config/limits.ts";
import type { Signal } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { FairQueue } from "./turn-queue.ts";

interface Waiter {
  /** With an error, it gives up its place in the queue. */
  settle(error?: unknown): void;
}

/** Bounds the requests in progress, for each principal and overall, with a fair queue in front. */
export class Places {
  readonly #limits: Limits;
  readonly #maxPerParty: number;
  readonly #queue = new FairQueue<Waiter>();
  readonly #runningByParty = new Map<string, number>();
  #runningCount = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
    this.#maxPerParty = limits.maxRequestsPerParty ?? Math.ceil(limits.maxRequests / 2);
  }

  get runningCount(): number {
    return this.#runningCount;
  }

  get queuedCount(): number {
    return this.#queue.size;
  }

  /** Takes a place, at once or when the promise resolves. It must then be given back with `leave`. */
  enter(caller: Caller, signal: Signal): Promise<void> | undefined {
    // Places are handed on as they come free, so room here means that nobody could have used it.
    if (this.#runningCount < this.#limits.maxRequests && this.#hasRoom(caller.principal)) {
      this.#occupy(caller.principal);
      return undefined;
    }
    signal.throwIfAborted();
    this.#makeRoomInQueue(caller);
    return this.#wait(caller, signal);
  }

  leave({ principal }: Caller): void {
    const running = (this.#runningByParty.get(principal) ?? 0) - 1;
    if (running > 0) this.#runningByParty.set(principal, running);
    else this.#runningByParty.delete(principal);
    this.#runningCount--;
    if (this.#queue.size > 0) this.#queue.take((waiting) => this.#hasRoom(waiting))?.settle();
  }

  #hasRoom(principal: string): boolean {
    return (this.#runningByParty.get(principal) ?? 0) < this.#maxPerParty;
  }

  #occupy(principal: string): void {
    this.#runningByParty.set(principal, (this.#runningByParty.get(principal) ?? 0) + 1);
    this.#runningCount++;
  }

  /** A full queue sheds from whoever has most in it, so a flood cannot lock others out. */
  #makeRoomInQueue({ identity: { tenant }, principal }: Caller): void {
    const { maxQueuedPerParty, maxQueuedRequests } = this.#limits;
    if (this.#queue.sizeOf(tenant, principal) >= maxQueuedPerParty) {
      if (this.#hasRoom(principal)) throw shed("queue_full");
      const message = `You have ${this.#maxPerParty} requests running, and a full queue.`;
      throw new GatewayError("too_many_requests", message, { retryAfterMs: 1000 });
    }
    if (this.#queue.size < maxQueuedRequests) return;
    const displaced = this.#queue.displacedBy(tenant, principal);
    if (displaced === undefined) throw shed("queue_full");
    displaced.settle(shed("queue_full"));
  }

  #wait({ identity: { tenant }, principal }: Caller, signal: Signal): Promise<void> {
    return new Promise((resolve, reject) => {
      const waiter: Waiter = {
        settle: (error) => {
          clearTimeout(timer);
          signal.removeEventListener("abort", cancel);
          this.#queue.remove(tenant, principal, waiter);
          if (error !== undefined) return reject(error);
          this.#occupy(principal);
          resolve();
        },
      };
      const cancel = (): void => waiter.settle(signal.reason);
      const timer = setTimeout(
        () => waiter.settle(shed("queue_wait")),
        this.#limits.maxQueueWaitMs,
      );
      signal.addEventListener("abort", cancel);
      this.#queue.add(tenant, principal, waiter);
    });
  }
}

function shed(rule: string): GatewayError {
  return new GatewayError("overloaded", "The gateway is at its limit. Try again shortly.", {
    rule,
  });
}
