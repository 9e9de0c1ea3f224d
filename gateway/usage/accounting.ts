import type { Prices, UsageSettings } from "../../proto/config/usage.ts";
import type { Clock } from "../core/clock.ts";
import type { Logger } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import type { TokenCounts } from "../limits/usage-meter.ts";
import { countsOf } from "./counts.ts";
import { Ledger } from "./ledger.ts";
import { MonthlyBudgets } from "./monthly-budgets.ts";
import type { UsageStore } from "./usage-store.ts";

/** Counts what each caller uses, and holds it to its budgets. */
export class Accounting {
  readonly ledger: Ledger;
  readonly budgets: MonthlyBudgets;
  wantsExactPrompts = false;

  constructor(store: UsageStore, settings: UsageSettings, clock: Clock, log: Logger) {
    this.ledger = new Ledger(store, settings.retentionDays, clock, log);
    this.budgets = new MonthlyBudgets(this.ledger, clock, log);
    this.update(settings);
  }

  update({ retentionDays, budgets, exactPrompts }: UsageSettings): void {
    this.ledger.retentionDays = retentionDays;
    this.budgets.update(budgets);
    this.wantsExactPrompts = exactPrompts;
  }

  charge(caller: Caller, model: string, tokens: TokenCounts, prices: Prices | undefined): void {
    const { tenant, user = "" } = caller.identity;
    const counts = countsOf(tokens, prices);
    this.ledger.add([tenant, user, caller.keyName ?? "", model], counts, Date.now());
    this.budgets.charge(caller, counts);
  }
}
