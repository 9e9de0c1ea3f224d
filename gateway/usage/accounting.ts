import type { Prices, UsageSettings } from "../../proto/config/usage.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import type { TokenCounts } from "../limits/bill.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";
import { type Applicant, Budgets } from "./budgets.ts";
import { countsOf } from "./counts.ts";
import type { Hold } from "./holds.ts";
import { Ledger } from "./ledger.ts";
import { type Account, spenderOf, type UsageStore } from "./usage-store.ts";

/** Counts what each caller uses, and holds it to its budgets. */
export class Accounting {
  readonly ledger: Ledger;
  readonly budgets: Budgets;
  wantsExactPrompts = false;
  readonly #holds = new Map<UsageMeter, Hold>();

  constructor(store: UsageStore, settings: UsageSettings, clock: Clock, log: Logger) {
    this.ledger = new Ledger(store, settings.retentionDays, clock, log);
    this.budgets = new Budgets(this.ledger, clock, log);
    this.update(settings);
  }

  update({ retentionDays, budgets, exactPrompts }: UsageSettings): void {
    this.ledger.retentionDays = retentionDays;
    this.budgets.update(budgets);
    this.wantsExactPrompts = exactPrompts;
  }

  start(): void {
    this.ledger.start();
    this.budgets.start();
  }

  async close(): Promise<void> {
    await this.ledger.close();
    await this.budgets.close();
  }

  /** Sets the worst case aside for the request that `meter` measures, until `release`. */
  reserve(meter: UsageMeter, applicant: Applicant): Promise<unknown> | undefined {
    return this.budgets.reserve(applicant)?.then((hold) => this.#holds.set(meter, hold));
  }

  /** Comes after the request's charge, if it has one. */
  release(meter: UsageMeter): void {
    const hold = this.#holds.get(meter);
    this.#holds.delete(meter);
    if (hold) this.budgets.release(hold);
  }

  charge(caller: Caller, model: string, tokens: TokenCounts, prices: Prices | undefined): void {
    const { tenant, user = "" } = caller.identity;
    const counts = countsOf(tokens, prices);
    const account: Account = [tenant, user, caller.keyName ?? "", model];
    this.ledger.add(account, counts, CALENDAR.nowMs(), spenderOf(caller));
    this.budgets.charge(caller, counts);
  }
}
