import type { Budget } from "../../proto/config/usage.ts";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { Logger } from "../core/log.ts";
import { Routine } from "../core/routine.ts";
import type { Caller } from "../identity/caller.ts";
import { type Allowance, Allowances, usedShareOf, usedUp } from "./allowances.ts";
import { type Counts, sumOf } from "./counts.ts";
import { type Hold, Holds } from "./holds.ts";
import type { Ledger } from "./ledger.ts";
import { Spending } from "./spending.ts";

const ROUND_DEADLINE_MS = 5000;
const PROBLEM_LINGERS_MS = 30_000;
const CLOSE_DEADLINE_MS = 1000;
const RENEW_INTERVAL_MS = 2000;
/** It varies, so that two gateways that gave way to each other do not meet again. */
const MEAN_RETRY_MS = 100;
/** Valkey serves no one else during a round. */
const MAX_ROUND_REQUESTS = 1000;

export interface Applicant {
  readonly caller: Caller;
  /** The most that its request could be billed. */
  readonly worstCase: () => Counts;
  readonly signal: Signal;
  /** For room. The wait for the store's first answer has a deadline of its own. */
  readonly maxWaitMs: number;
}

interface Waiter extends Hold {
  readonly allowances: readonly Allowance[];
  /** The store has answered, and what is in flight left no room. */
  isHeldBack: boolean;
  isOverdue: boolean;
  end(refusal?: unknown): void;
}

/**
 * Starts a request only while its budgets have room beyond all that is spent or set aside. Each round
 * first tells the store what it means to start and then reads, so no two gateways take the same room.
 */
export class Budgets {
  /** Why the last round failed, if it did. */
  problem: string | undefined;
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #spending: Spending;
  readonly #holds: Holds;
  readonly #renewals: Routine;
  readonly #waiters = new Set<Waiter>();
  /** They count until the next round begins, since this round's reading may lack their charges. */
  readonly #ended: Hold[] = [];
  #allowances = new Allowances([]);
  #rounds: Promise<void> | undefined;
  #isRoundDue = false;
  #failedAtMs = 0;
  #cancelRetry: (() => void) | undefined;

  constructor(ledger: Ledger, clock: Clock, log: Logger) {
    this.#ledger = ledger;
    this.#clock = clock;
    this.#log = log;
    this.#spending = new Spending(ledger.store);
    this.#holds = new Holds(ledger.store);
    this.#renewals = new Routine(clock, RENEW_INTERVAL_MS, async () => {
      this.#holds.renew();
      if (this.#holds.hasNews || !this.#allowances.isEmpty) this.#wake();
    });
  }

  update(budgets: readonly Budget[]): void {
    this.#allowances = new Allowances(budgets);
  }

  allowancesOf(caller: Caller): Allowance[] {
    return this.#allowances.of(caller);
  }

  start(): void {
    void this.#renewals.start();
  }

  async close(): Promise<void> {
    await this.#renewals.stop();
    if (this.#rounds) await within(CLOSE_DEADLINE_MS, this.#rounds, this.#clock).catch(() => {});
  }

  /** Resolves with what was set aside. For a caller with no budget, there is no wait. */
  reserve({ caller, worstCase, signal, maxWaitMs }: Applicant): Promise<Hold> | undefined {
    const allowances = this.#allowances.of(caller);
    if (allowances.length === 0) return undefined;
    signal.throwIfAborted();
    const refusal = this.#refusalOf(allowances);
    if (refusal) throw refusal;

    return new Promise((resolve, reject) => {
      const hangUp = (): void => waiter.end(signal.reason);
      const giveUp = (): void => {
        waiter.isOverdue = true;
        if (waiter.isHeldBack) waiter.end(setAside());
      };
      const cancelTimer = this.#clock.after(maxWaitMs, giveUp);
      const waiter: Waiter = {
        ...holdOf(allowances, worstCase()),
        allowances,
        isHeldBack: false,
        isOverdue: false,
        end: (refusal) => {
          this.#waiters.delete(waiter);
          cancelTimer();
          signal.removeEventListener("abort", hangUp);
          if (refusal === undefined) resolve(waiter);
          else reject(refusal);
        },
      };
      signal.addEventListener("abort", hangUp);
      this.#waiters.add(waiter);
      this.#wake();
    });
  }

  release(hold: Hold): void {
    this.#ended.push(hold);
    this.#wake();
  }

  /** After the ledger has the same counts. They are held until other gateways can read them there. */
  charge(caller: Caller, counts: Counts): void {
    const allowances = this.#allowances.of(caller);
    if (allowances.length === 0) return;
    for (const allowance of allowances) this.#spending.add(allowance, counts);
    const hold = holdOf(allowances, counts);
    this.#holds.add(hold);
    this.#ledger.onceStored(() => this.release(hold));
  }

  #wake(): void {
    this.#isRoundDue = true;
    this.#rounds ??= this.#runRounds();
  }

  async #runRounds(): Promise<void> {
    this.#cancelRetry?.();
    do {
      this.#isRoundDue = false;
      await this.#round();
    } while (this.#isRoundDue);
    this.#rounds = undefined;
    if (this.#waiters.size === 0) return;
    const pauseMs = MEAN_RETRY_MS * 2 * Math.random();
    this.#cancelRetry = this.#clock.after(pauseMs, () => this.#wake());
  }

  async #round(): Promise<void> {
    for (const hold of this.#ended.splice(0)) this.#holds.remove(hold);
    const waiters = this.#nextWaiters();
    const claims = waiters.filter((waiter) => this.#takeRoom(waiter));
    const problem = await this.#consultStore(waiters.flatMap(({ allowances }) => allowances));
    for (const claim of claims) this.#holds.remove(claim);

    const unstarted = new Set(claims);
    for (const waiter of waiters.filter((each) => this.#waiters.has(each))) {
      const isBlind = problem !== undefined || this.#ledger.isFailing;
      const refusal = this.#refusalOf(waiter.allowances) ?? (isBlind ? unreadable() : undefined);
      if (refusal) waiter.end(refusal);
      else if (unstarted.has(waiter) && this.#takeRoom(waiter)) {
        unstarted.delete(waiter);
        waiter.end();
      } else this.#holdBack(waiter);
    }
    // Other gateways may be waiting for the room that was claimed and not taken.
    if (unstarted.size > 0) this.#isRoundDue = true;
  }

  #holdBack(waiter: Waiter): void {
    // A newcomer may have made no claim only because the reading before this one was old.
    if (!waiter.isHeldBack && this.#fits(waiter)) this.#isRoundDue = true;
    else if (waiter.isOverdue) waiter.end(setAside());
    else waiter.isHeldBack = true;
  }

  /** Those that are held back go last, so that they cannot crowd other holders out of a round. */
  #nextWaiters(): Waiter[] {
    const waiters = [...this.#waiters];
    if (waiters.length <= MAX_ROUND_REQUESTS) return waiters;
    waiters.sort((left, right) => Number(left.isHeldBack) - Number(right.isHeldBack));
    return waiters.slice(0, MAX_ROUND_REQUESTS);
  }

  #takeRoom(waiter: Waiter): boolean {
    const fits = this.#fits(waiter);
    if (fits) this.#holds.add(waiter);
    return fits;
  }

  /** A request's own size is left out, so that a large one can use the end of a budget. */
  #fits({ allowances }: Waiter): boolean {
    return allowances.every((allowance) => {
      const taken = sumOf(this.#spending.of(allowance), this.#holds.of(allowance.id));
      return usedShareOf(allowance, taken) < 1;
    });
  }

  #refusalOf(allowances: readonly Allowance[]): GatewayError | undefined {
    const spent = allowances.find((each) => usedShareOf(each, this.#spending.of(each)) >= 1);
    return spent && usedUp(spent, CALENDAR.nowMs());
  }

  /** Holds are read before totals, since a charge leaves the first only after it joins the second. */
  async #consultStore(allowances: readonly Allowance[]): Promise<string | undefined> {
    const reading = this.#holds
      .exchange(allowances.map(({ id }) => id))
      .then(() => this.#spending.refresh(allowances, this.problem !== undefined));
    const problem = await within(ROUND_DEADLINE_MS, reading, this.#clock).then(
      () => undefined,
      (error) => systemCodeOf(error) ?? messageOf(error),
    );
    if (problem !== undefined) this.#noteFailure(problem);
    else if (this.problem !== undefined) this.#noteSuccess(allowances.length > 0);
    return problem;
  }

  #noteFailure(reason: string): void {
    if (this.problem === undefined) {
      this.#log.error({ reason }, "budgets cannot be read, so their callers are refused");
    }
    this.problem = reason;
    this.#failedAtMs = this.#clock.nowMs();
  }

  /** A round for nobody sets nothing aside, so it works even on a store that is full. */
  #noteSuccess(hadRequests: boolean): void {
    if (!hadRequests && this.#clock.nowMs() - this.#failedAtMs < PROBLEM_LINGERS_MS) return;
    this.#log.info("budgets are read again");
    this.problem = undefined;
  }
}

function holdOf(allowances: readonly Allowance[], counts: Counts): Hold {
  return { ids: new Set(allowances.map(({ id }) => id)), counts };
}

function setAside(): GatewayError {
  return new GatewayError(
    "too_many_requests",
    "What is left of this budget is set aside for requests in flight. Try again when they end. " +
      "A lower output limit sets less aside.",
    { rule: "budget_in_flight", retryAfterMs: 1000 },
  );
}

function unreadable(): GatewayError {
  return new GatewayError(
    "state_unavailable",
    "This caller has a budget, and the state store cannot be read or written now. Try again.",
    { rule: "state_unavailable" },
  );
}
