import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import { CALENDAR, SETTLING_MS } from "../core/calendar.ts";
import { type Clock, sleep } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import type { Logger } from "../core/log.ts";
import { nextTurn } from "../core/next-turn.ts";
import { Routine } from "../core/routine.ts";
import { addTo, type Counts, named, sumOf } from "./counts.ts";
import { DAY_MS, HOUR_MS, periodAt, SPANS, totalsAt } from "./periods.ts";
import {
  type Account,
  type Batch,
  callerRowOf,
  holderRowsOf,
  type UsageStore,
} from "./usage-store.ts";

const FLUSH_INTERVAL_MS = 1000;
const WRITE_DEADLINE_MS = 5000;
/** Valkey serves no one else while it adds a batch. */
const MAX_BATCH_ROWS = 500;
/** About 30 MB. */
const MAX_UNSENT_ROWS = 100_000;
/** Within the 10 seconds that the Helm chart allows after a drain. */
const CLOSE_DEADLINE_MS = 8000;
const CLOSE_RETRY_MS = 200;
const SWEEP_INTERVAL_MS = 1.5 * SETTLING_MS;

interface Row {
  readonly hourMs: number;
  readonly account: Account;
  readonly spender: string | undefined;
  counts: Counts;
}

/** Gathers requests' counts, and keeps them until the store has taken them. */
export class Ledger {
  retentionDays: number;
  /** Requests that were not counted, because the store was away and too much was waiting. */
  lostRequests = 0;
  isFailing = false;
  readonly store: UsageStore;
  readonly #clock: Clock;
  readonly #log: Logger;
  readonly #flushes: Routine;
  readonly #sweeps: Routine;
  readonly #onStored: (() => void)[] = [];
  readonly #waiting = new Map<string, Row>();
  /** Sent and not acknowledged. It is sent again unchanged, since the store may have it. */
  #sent: { readonly batch: Batch; readonly rows: readonly Row[] } | undefined;
  #sequence = 0;
  #lastFlush: Promise<void> = Promise.resolve();
  #nextFlush: Promise<void> | undefined;

  constructor(store: UsageStore, retentionDays: number, clock: Clock, log: Logger) {
    this.store = store;
    this.retentionDays = retentionDays;
    this.#clock = clock;
    this.#log = log;
    this.#flushes = new Routine(clock, FLUSH_INTERVAL_MS, () => this.flush());
    this.#sweeps = new Routine(clock, SWEEP_INTERVAL_MS, () => this.#sweep());
  }

  get unsentRows(): number {
    return this.#waiting.size + (this.#sent?.rows.length ?? 0);
  }

  start(): void {
    void this.#flushes.start();
    void this.#sweeps.start();
  }

  add(account: Account, counts: Counts, atMs: number, spender?: string): void {
    const hourMs = atMs - (atMs % HOUR_MS);
    const id = hourMs + JSON.stringify(account) + spender;
    const row = this.#waiting.get(id);
    if (row !== undefined) row.counts = sumOf(row.counts, counts);
    else if (this.#waiting.size < MAX_UNSENT_ROWS)
      this.#waiting.set(id, { hourMs, account, spender, counts });
    else this.lostRequests++;
  }

  /** Resolves once all that was added before is stored, or `isFailing` says that it is not. */
  flush(): Promise<void> {
    this.#nextFlush ??= this.#lastFlush.then(() => {
      this.#nextFlush = undefined;
      return this.#sendWaiting();
    });
    this.#lastFlush = this.#nextFlush;
    return this.#nextFlush;
  }

  /** Calls `task` when the store has all that was added before, which it is sent at once. */
  onceStored(task: () => void): void {
    this.#onStored.push(task);
    if (!this.isFailing) void this.flush();
  }

  /** If the store stays away, what it lacks goes to the log. */
  async close(): Promise<void> {
    const endMs = this.#clock.nowMs() + CLOSE_DEADLINE_MS;
    void this.#flushes.stop();
    void this.#sweeps.stop();
    // A request whose client has just gone is counted a turn later.
    await nextTurn();
    while (this.unsentRows > 0 && this.#clock.nowMs() < endMs) {
      await within(endMs - this.#clock.nowMs(), this.flush(), this.#clock).catch(() => {});
      if (this.unsentRows > 0) await sleep(this.#clock, CLOSE_RETRY_MS);
    }
    for (const row of this.#sent?.rows ?? []) this.#logUnstored(row, true);
    for (const row of this.#waiting.values()) this.#logUnstored(row, false);
  }

  async #sweep(): Promise<void> {
    const keptFromMs = CALENDAR.nowMs() - this.retentionDays * DAY_MS;
    await this.store.sweep(CALENDAR.isSettled ? keptFromMs : -Infinity).catch((error) => {
      const reason = systemCodeOf(error) ?? messageOf(error);
      this.#log.warn({ reason }, "usage that is past its retention cannot be deleted");
    });
  }

  async #sendWaiting(): Promise<void> {
    // The calendar times a jump from when it first looks.
    CALENDAR.nowMs();
    const dueTasks = this.#onStored.length;
    try {
      for (let leftRows = this.unsentRows; leftRows > 0; this.#sent = undefined) {
        this.#sent ??= this.#takeBatch();
        await within(WRITE_DEADLINE_MS, this.store.add(this.#sent.batch), this.#clock);
        leftRows -= this.#sent.rows.length;
      }
      if (this.isFailing) this.#log.info("usage is stored again");
      this.isFailing = false;
      for (const task of this.#onStored.splice(0, dueTasks)) task();
    } catch (error) {
      const reason = systemCodeOf(error) ?? messageOf(error);
      if (!this.isFailing)
        this.#log.error({ reason }, "usage cannot be stored, and waits in memory");
      this.isFailing = true;
    }
  }

  #takeBatch(): { batch: Batch; rows: Row[] } {
    const rows: Row[] = [];
    for (const [id, row] of this.#waiting) {
      this.#waiting.delete(id);
      if (rows.push(row) === MAX_BATCH_ROWS) break;
    }
    return { rows, batch: { sequence: ++this.#sequence, additions: additionsOf(rows) } };
  }

  #logUnstored({ hourMs, account, counts }: Row, mayBeStored: boolean): void {
    const [tenant, user, key, model] = account;
    const fields = { hour: periodAt(hourMs, "hour"), tenant, user, key, model, ...named(counts) };
    this.#log.error({ ...fields, mayBeStored }, "this usage was not stored");
  }
}

/** Days spare a report most of its reads, and totals let a budget be checked with one. */
function additionsOf(rows: readonly Row[]): Batch["additions"] {
  const additions = new Map<string, Map<string, Counts>>();
  const add = (period: string, id: string, counts: Counts): void => {
    const own = additions.get(period) ?? new Map();
    additions.set(period, own);
    addTo(own, id, counts);
  };
  for (const { hourMs, account, spender, counts } of rows) {
    add(periodAt(hourMs, "hour"), JSON.stringify(account), counts);
    add(periodAt(hourMs, "day"), JSON.stringify(account), counts);
    const ids = holderRowsOf(account);
    if (spender !== undefined) ids.push(callerRowOf(account[0], spender));
    for (const span of SPANS) {
      for (const id of ids) add(totalsAt(hourMs, span), id, counts);
    }
  }
  return additions;
}
