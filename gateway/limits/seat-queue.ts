import type { Limits } from "../../proto/config/limits.ts";
import { PRIORITIES, type Priority } from "../../proto/config/policies.ts";
import { FairQueue } from "../../proto/support/fair-queue.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { queuePathOf } from "../identity/caller.ts";
import {
  type Cell,
  type Commons,
  type Holder,
  ONE_THREAD,
  type Seat,
  type Stage,
  type Step,
} from "./commons.ts";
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
const NOT_BUSY = Number.POSITIVE_INFINITY;

/** The replicas that can serve now. */
export interface Capacity {
  readonly replicaCount: number;
  /** What their engines run at once, together. */
  readonly maxRunningRequests: number;
  hasSeatFor(caller: Holder): boolean;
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

/** Which queue it is, among the threads of a gateway. */
export interface QueueAddress {
  readonly commons: Commons;
  readonly model: string;
  readonly key: string;
}

interface Waiter {
  readonly caller: Holder;
  /** With an error, it leaves the queue. */
  settle(error?: unknown): void;
}

/** The requests of one priority. */
interface Tier {
  readonly queue: FairQueue<Waiter>;
  readonly seated: Holdings;
  readonly unstarted: Holdings;
  readonly waitingCount: Cell;
  readonly lastSeatedAtMs: Cell;
  /** When its queue last stopped being empty. */
  awaitedSinceMs: number;
}

/** Lets requests go to some replicas as fast as those start them: by priority, and then fairly. */
export class SeatQueue {
  readonly #terms: SeatTerms;
  readonly #tiers: Record<Priority, Tier>;
  readonly #commons: Commons;
  readonly #model: string;
  readonly #name: string;
  readonly #seated: Holdings;
  readonly #turns: PriorityTurns;
  /** Since when there has always been an interactive request awaiting each replica. */
  readonly #busySinceMs: Cell;
  /** 1 while interactive requests yield too: until the busy spell ends, or new ones would pass those that did. */
  readonly #level: Cell;
  #cancelRecheck: (() => void) | undefined;

  constructor(
    terms: SeatTerms,
    { commons, model, key }: QueueAddress = { commons: ONE_THREAD, model: "", key: "" },
  ) {
    const name = JSON.stringify(["seats", model, key]);
    const tier = (priority: Priority): Tier => {
      const seated = new Holdings(`${name} ${priority}`, commons);
      return {
        queue: new FairQueue(
          () => terms.clock.nowMs(),
          (path) => seated.at(path),
        ),
        seated,
        unstarted: new Holdings(`${name} ${priority} unstarted`, commons),
        waitingCount: commons.cell(`${name} ${priority} waiting`),
        lastSeatedAtMs: commons.cell(`${name} ${priority} last seated`, Number.NEGATIVE_INFINITY),
        awaitedSinceMs: 0,
      };
    };
    this.#terms = terms;
    this.#commons = commons;
    this.#model = model;
    this.#name = name;
    this.#tiers = { interactive: tier("interactive"), batch: tier("batch") };
    this.#seated = new Holdings(name, commons);
    this.#turns = new PriorityTurns(commons.cell(`${name} passed over`));
    this.#busySinceMs = commons.cell(`${name} busy since`, NOT_BUSY);
    this.#level = commons.cell(`${name} level`);
    commons.queues?.set(name, (step) => this.#advance(step));
  }

  get #isEmpty(): boolean {
    return PRIORITIES.every((priority) => this.#tiers[priority].queue.waitingIn() === 0);
  }

  /** Nothing if the caller has to wait. */
  tryTake(caller: Holder, priority: Priority): Seat | undefined {
    return this.#commons.exclusively(() => {
      // Batch work also gains room as time passes, of which only the main thread's queue takes note.
      const { main } = this.#commons;
      if (main && priority === "batch" && this.#tiers.batch.waitingCount.value > 0)
        return undefined;
      // Whoever waits already has first claim on any room.
      this.#handOn();
      const capacity = this.#terms.capacity();
      const maySit = this.#hasRoom(priority, capacity) && this.#allows(caller, priority, capacity);
      return maySit ? this.#seat(caller, priority, capacity) : undefined;
    });
  }

  /** Whoever calls this bounds how many can wait. */
  wait(caller: Holder, priority: Priority, signal: Signal): Promise<Seat> {
    const { main } = this.#commons;
    if (main) return main.wait({ holder: caller, priority, model: this.#model }, signal);
    return this.#commons.exclusively(() => {
      // Another thread may have freed a seat since the caller tried.
      const seat = this.#commons.threadCount > 1 ? this.tryTake(caller, priority) : undefined;
      return seat ? Promise.resolve(seat) : this.#enqueue(caller, priority, signal);
    });
  }

  #enqueue(caller: Holder, priority: Priority, signal: Signal): Promise<Seat> {
    const { limits, clock } = this.#terms;
    const { queue, waitingCount } = this.#tiers[priority];
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const waiter: Waiter = {
        caller,
        settle: (error) => {
          for (const cancel of timers) cancel();
          signal.removeEventListener("abort", onAbort);
          queue.remove(queuePathOf(caller), waiter);
          waitingCount.value--;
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
      waitingCount.value++;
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
      this.#commons.exclusively(() => this.#handOn());
      this.#recheckWhileAwaited();
    });
  }

  get #isBatchDue(): boolean {
    const { queue, lastSeatedAtMs, awaitedSinceMs } = this.#tiers.batch;
    if (queue.waitingIn() === 0) return false;
    const waitedMs = this.#terms.clock.nowMs() - Math.max(lastSeatedAtMs.value, awaitedSinceMs);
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
    const mayGo = this.#busySinceMs.value === NOT_BUSY || this.#isBatchDue;
    return mayGo && seated.total < maxBatchSeated(capacity);
  }

  /** Whether one more is within the shares of the caller and its tenant. */
  #allows(caller: Holder, priority: Priority, capacity: Capacity): boolean {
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
    const quietMs = this.#terms.clock.nowMs() - this.#tiers.interactive.lastSeatedAtMs.value;
    const isAlone = quietMs > EXPECTED_MS;
    return replicaCount * (isAlone ? UNSTARTED.batchAlone : UNSTARTED.batchBesideInteractive);
  }

  /**
   * Engines never raise the priority of a request that has waited long. So once they have been busy
   * for long, interactive requests yield as well, which puts them behind the batch work already there.
   */
  #yieldsInEngine(priority: Priority): boolean {
    const isLongBusy = this.#terms.clock.nowMs() - this.#busySinceMs.value >= GIVE_WAY_MS.engine;
    const isLevel = isLongBusy && (this.#level.value === 1 || this.#tiers.batch.seated.total > 0);
    this.#level.value = Number(isLevel);
    return priority === "batch" || isLevel;
  }

  #seat(caller: Holder, priority: Priority, { replicaCount }: Capacity): Seat {
    const tier = this.#tiers[priority];
    const yieldsInEngine = this.#yieldsInEngine(priority);
    const stop = tier.queue.start(queuePathOf(caller));
    tier.lastSeatedAtMs.value = this.#terms.clock.nowMs();
    this.#turns.noteTurn(priority, this.#tiers.batch.waitingCount.value > 0);
    for (const holdings of [this.#seated, tier.seated, tier.unstarted]) holdings.add(caller, 1);
    this.#noteBusyness(replicaCount);

    let stage: Stage = "unstarted";
    const advanceTo = (to: Stage): void => {
      const from = stage;
      if (from === to || from === "freed") return;
      stage = to;
      if (to === "freed") stop();
      this.#advance({ holder: caller, priority, from, to }, replicaCount);
    };
    return {
      yieldsInEngine,
      noteFirstToken: () => advanceTo("started"),
      free: () => advanceTo("freed"),
    };
  }

  #advance(step: Step, replicaCount = this.#terms.capacity().replicaCount): void {
    const { holder, priority, from, to } = step;
    const { main } = this.#commons;
    const tier = this.#tiers[priority];
    this.#commons.exclusively(() => {
      if (main && PRIORITIES.some((each) => this.#tiers[each].waitingCount.value > 0)) {
        return main.advance(this.#name, step);
      }
      if (from === "unstarted") tier.unstarted.add(holder, -1);
      if (to === "freed")
        for (const holdings of [this.#seated, tier.seated]) holdings.add(holder, -1);
      this.#noteBusyness(replicaCount);
      this.#handOn();
    });
  }

  #noteBusyness(replicaCount: number): void {
    const isBusy = this.#tiers.interactive.unstarted.total >= Math.max(1, replicaCount);
    if (!isBusy) this.#busySinceMs.value = NOT_BUSY;
    else if (this.#busySinceMs.value === NOT_BUSY)
      this.#busySinceMs.value = this.#terms.clock.nowMs();
  }
}

function maxBatchSeated({ maxRunningRequests }: Capacity): number {
  return Math.max(1, Math.floor(BATCH_SHARE * maxRunningRequests));
}

export function noSeat(rule?: string): GatewayError {
  return new GatewayError("overloaded", "The model is at its limit. Try again shortly.", { rule });
}
