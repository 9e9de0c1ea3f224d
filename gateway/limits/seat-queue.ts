import type { Limits } from "../../proto/config/limits.ts";
import { PRIORITIES, type Priority } from "../../proto/config/policies.ts";
import { FairQueue } from "../../proto/support/fair-queue.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { type Caller, queuePathOf } from "../identity/caller.ts";
import { PriorityTurns } from "./priority-turns.ts";
import { capsOf, Holdings } from "./shares.ts";

/**
 * For each replica, the requests that may await their first token. They pile up only once its engine
 * is full, so this finds the engine's capacity without being told, and keeps the rest in our order.
 */
const UNSTARTED = { interactive: 128, batchAlone: 8, batchBesideInteractive: 1 };
/** Of what the engines run at once, if that is more: one URL may stand for many servers. */
const UNSTARTED_SHARE = 0.5;
/** Of what an engine runs at once. The rest stays free for an interactive request to start in. */
const BATCH_SHARE = 0.75;
/** For this long after an interactive request, another is expected. */
const EXPECTED_MS = 30_000;
/** The longest that batch work gives way without a break, here and in the engines. */
const GIVE_WAY_MS = { queue: 1000, engine: 10_000 };
/** Replicas arrive, and other queues free their seats, without telling this one. */
const RECHECK_MS = 100;

/** The replicas that can serve now. */
export interface Capacity {
  readonly replicaCount: number;
  /** What their engines run at once, together. */
  readonly maxRunningRequests: number;
  hasSeatFor(caller: Caller): boolean;
}

export interface SeatTerms {
  readonly limits: Limits;
  readonly clock: Clock;
  /** The replicas are one tenant's alone. */
  readonly isDedicated: boolean;
  /** A first token is held back for a schedule, so its wait says nothing of how full an engine is. */
  readonly isPaced: boolean;
  capacity(): Capacity;
}

/** A request's leave to go to a replica. Each function counts once, however often it is called. */
export interface Seat {
  /** It should go behind other requests in the engine's queue. */
  readonly yieldsInEngine: boolean;
  noteFirstToken(): void;
  free(): void;
}

interface Waiter {
  readonly caller: Caller;
  /** With an error, it leaves the queue. */
  settle(error?: unknown): void;
}

/** The requests of one priority. */
interface Tier {
  readonly queue: FairQueue<Waiter>;
  readonly seated: Holdings;
  readonly unstarted: Holdings;
  lastSeatedAtMs: number;
  /** When its queue last stopped being empty. */
  awaitedSinceMs: number;
}

/** Lets requests go to some replicas as fast as those start them: by priority, and then fairly. */
export class SeatQueue {
  readonly #terms: SeatTerms;
  readonly #tiers: Record<Priority, Tier>;
  readonly #seated = new Holdings();
  readonly #turns = new PriorityTurns();
  /** Since when there has always been an interactive request awaiting each replica. */
  #busySinceMs: number | undefined;
  /** Interactive requests yield too. Until the busy spell ends, or new ones would pass those that did. */
  #isLevel = false;
  #cancelRecheck: (() => void) | undefined;

  constructor(terms: SeatTerms) {
    const tier = (): Tier => ({
      queue: new FairQueue(() => terms.clock.nowMs()),
      seated: new Holdings(),
      unstarted: new Holdings(),
      lastSeatedAtMs: Number.NEGATIVE_INFINITY,
      awaitedSinceMs: 0,
    });
    this.#terms = terms;
    this.#tiers = { interactive: tier(), batch: tier() };
  }

  get #isEmpty(): boolean {
    return PRIORITIES.every((priority) => this.#tiers[priority].queue.waitingIn() === 0);
  }

  /** Nothing if the caller has to wait. */
  tryTake(caller: Caller, priority: Priority): Seat | undefined {
    // Whoever waits already has first claim on any room.
    this.#handOn();
    const capacity = this.#terms.capacity();
    const maySit = this.#hasRoom(priority, capacity) && this.#allows(caller, priority, capacity);
    return maySit ? this.#seat(caller, priority, capacity) : undefined;
  }

  /** Whoever calls this bounds how many can wait. */
  wait(caller: Caller, priority: Priority, signal: Signal): Promise<Seat> {
    const { limits, clock } = this.#terms;
    const { queue } = this.#tiers[priority];
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const waiter: Waiter = {
        caller,
        settle: (error) => {
          for (const cancel of timers) cancel();
          signal.removeEventListener("abort", onAbort);
          queue.remove(queuePathOf(caller), waiter);
          this.#recheckWhileAwaited();
          if (error === undefined) resolve(this.#seat(caller, priority, this.#terms.capacity()));
          else reject(error);
        },
      };
      const onAbort = (): void => waiter.settle(signal.reason);
      // This wait stands in for the engine's queue, so it may be as long.
      const timers = [
        clock.after(limits.firstTokenTimeoutMs, () => waiter.settle(noSeat("seats"))),
      ];
      // Replicas with every seat taken count as stuck, and the caller does better with a fallback.
      const leaveIfStuck = (): void => {
        if (!this.#terms.capacity().hasSeatFor(caller)) waiter.settle(noSeat("seats"));
      };
      if (priority === "interactive") timers.push(clock.after(limits.maxQueueWaitMs, leaveIfStuck));
      signal.addEventListener("abort", onAbort);
      if (queue.waitingIn() === 0) this.#tiers[priority].awaitedSinceMs = clock.nowMs();
      queue.add(queuePathOf(caller), waiter);
      this.#recheckWhileAwaited();
    });
  }

  #handOn(): void {
    if (this.#isEmpty) return;
    const capacity = this.#terms.capacity();
    const nextOf = (priority: Priority): Waiter | undefined =>
      this.#hasRoom(priority, capacity)
        ? this.#tiers[priority].queue.take((_, { caller }) =>
            this.#allows(caller, priority, capacity),
          )
        : undefined;
    for (;;) {
      const due = this.#isBatchDue ? nextOf("batch") : undefined;
      const next = due ?? nextOf("interactive") ?? nextOf("batch");
      if (next === undefined) return;
      next.settle();
    }
  }

  #recheckWhileAwaited(): void {
    if (this.#isEmpty) {
      this.#cancelRecheck?.();
      this.#cancelRecheck = undefined;
      return;
    }
    this.#cancelRecheck ??= this.#terms.clock.after(RECHECK_MS, () => {
      this.#cancelRecheck = undefined;
      this.#handOn();
      this.#recheckWhileAwaited();
    });
  }

  get #isBatchDue(): boolean {
    const { queue, lastSeatedAtMs, awaitedSinceMs } = this.#tiers.batch;
    if (queue.waitingIn() === 0) return false;
    const waitedMs = this.#terms.clock.nowMs() - Math.max(lastSeatedAtMs, awaitedSinceMs);
    // While interactive requests queue too, only turns count: seats may come free less often than this.
    const isPaused =
      waitedMs >= GIVE_WAY_MS.queue && this.#tiers.interactive.queue.waitingIn() === 0;
    return this.#turns.isBatchDue || isPaused;
  }

  /** With no replica there is nothing to wait for, and routing will say why. */
  #hasRoom(priority: Priority, capacity: Capacity): boolean {
    if (capacity.replicaCount === 0) return true;
    const { seated, unstarted } = this.#tiers[priority];
    if (this.#seated.total >= this.#maxSeated(capacity)) return false;
    if (unstarted.total >= this.#maxUnstarted(priority, capacity)) return false;
    if (priority === "interactive") return true;
    const mayGo = this.#busySinceMs === undefined || this.#isBatchDue;
    return mayGo && seated.total < maxBatchSeated(capacity);
  }

  /** Whether one more is within the shares of the caller and its tenant. */
  #allows(caller: Caller, priority: Priority, capacity: Capacity): boolean {
    if (capacity.replicaCount === 0) return true;
    const { limits, isDedicated } = this.#terms;
    const shares = isDedicated ? { tenantShare: 1 } : limits;
    const fits = (holdings: Holdings, most: number, principalMost?: number): boolean =>
      holdings.allows(caller, capsOf(caller.neighbours, shares, most, principalMost), 1);
    const { seated, unstarted } = this.#tiers[priority];
    const maxUnstarted = this.#maxUnstarted(priority, capacity);
    return (
      fits(this.#seated, this.#maxSeated(capacity)) &&
      fits(unstarted, maxUnstarted, Math.ceil(maxUnstarted / 2)) &&
      (priority === "interactive" || fits(seated, maxBatchSeated(capacity))) &&
      capacity.hasSeatFor(caller)
    );
  }

  #maxSeated({ replicaCount }: Capacity): number {
    return replicaCount * this.#terms.limits.maxRequestsPerReplica;
  }

  #maxUnstarted(priority: Priority, { replicaCount, maxRunningRequests }: Capacity): number {
    if (priority === "interactive") {
      if (this.#terms.isPaced) return Number.POSITIVE_INFINITY;
      const share = Math.floor(UNSTARTED_SHARE * maxRunningRequests);
      return Math.max(replicaCount * UNSTARTED.interactive, share);
    }
    const quietMs = this.#terms.clock.nowMs() - this.#tiers.interactive.lastSeatedAtMs;
    const isAlone = quietMs > EXPECTED_MS;
    return replicaCount * (isAlone ? UNSTARTED.batchAlone : UNSTARTED.batchBesideInteractive);
  }

  /**
   * Engines never raise the priority of a request that has waited long. So once they have been busy
   * for long, interactive requests yield as well, which puts them behind the batch work already there.
   */
  #yieldsInEngine(priority: Priority): boolean {
    const nowMs = this.#terms.clock.nowMs();
    const isLongBusy = nowMs - (this.#busySinceMs ?? nowMs) >= GIVE_WAY_MS.engine;
    this.#isLevel = isLongBusy && (this.#isLevel || this.#tiers.batch.seated.total > 0);
    return priority === "batch" || this.#isLevel;
  }

  #seat(caller: Caller, priority: Priority, { replicaCount }: Capacity): Seat {
    const tier = this.#tiers[priority];
    const yieldsInEngine = this.#yieldsInEngine(priority);
    const stop = tier.queue.start(queuePathOf(caller));
    tier.lastSeatedAtMs = this.#terms.clock.nowMs();
    this.#turns.noteTurn(priority, this.#tiers.batch.queue.waitingIn() > 0);
    for (const holdings of [this.#seated, tier.seated, tier.unstarted]) holdings.add(caller, 1);
    this.#noteBusyness(replicaCount);

    let state: "unstarted" | "started" | "freed" = "unstarted";
    const advanceTo = (next: "started" | "freed"): void => {
      if (state === next || state === "freed") return;
      if (state === "unstarted") tier.unstarted.add(caller, -1);
      state = next;
      if (next === "freed") {
        stop();
        for (const holdings of [this.#seated, tier.seated]) holdings.add(caller, -1);
      }
      this.#noteBusyness(replicaCount);
      this.#handOn();
    };
    return {
      yieldsInEngine,
      noteFirstToken: () => advanceTo("started"),
      free: () => advanceTo("freed"),
    };
  }

  #noteBusyness(replicaCount: number): void {
    const isBusy = this.#tiers.interactive.unstarted.total >= Math.max(1, replicaCount);
    this.#busySinceMs = isBusy ? (this.#busySinceMs ?? this.#terms.clock.nowMs()) : undefined;
  }
}

function maxBatchSeated({ maxRunningRequests }: Capacity): number {
  return Math.max(1, Math.floor(BATCH_SHARE * maxRunningRequests));
}

export function noSeat(rule?: string): GatewayError {
  return new GatewayError("overloaded", "The model is at its limit. Try again shortly.", { rule });
}
