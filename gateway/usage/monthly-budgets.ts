import type { MonthlyBudget } from "../../proto/config/usage.ts";
import { messageOf, systemCodeOf } from "../../proto/input/input-error.ts";
import type { Clock } from "../core/clock.ts";
import { within } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import type { Logger } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import { addTo, type Counts, NO_COUNTS, named } from "./counts.ts";
import type { Ledger } from "./ledger.ts";
import { endOf, periodAt } from "./periods.ts";
import { monthRowOf, monthRowsOf } from "./usage-store.ts";

/** Every request that has a budget waits for this. */
const READ_DEADLINE_MS = 250;
const REST_AFTER_FAILURE_MS = 1000;

/** Refuses callers who have used up a month's budget. While the store is away, it counts on from its last reading. */
export class MonthlyBudgets {
  /** Why the last reading of the store failed, if it did. */
  problem: string | undefined;
  readonly #log: Logger;
  readonly #ledger: Ledger;
  readonly #clock: Clock;
  #budgets = new Map<string, MonthlyBudget>();
  #month = "";
  #spent = new Map<string, Counts>();
  #restsUntilMs = 0;

  constructor(ledger: Ledger, clock: Clock, log: Logger) {
    this.#log = log;
    this.#ledger = ledger;
    this.#clock = clock;
  }

  update(budgets: readonly MonthlyBudget[]): void {
    this.#budgets = new Map(
      budgets.map((budget) => [monthRowOf(budget.tenant, budget.key), budget]),
    );
  }

  /** For a caller with no budget, there is no wait. */
  check(caller: Caller): Promise<void> | undefined {
    const ids = this.#rowsOf(caller);
    return ids.length === 0 ? undefined : this.#check(ids);
  }

  /** After the ledger has the same counts. Other gateways must learn of them at once. */
  charge(caller: Caller, counts: Counts): void {
    const ids = this.#rowsOf(caller);
    if (ids.length === 0) return;
    for (const id of ids) addTo(this.#spentThisMonth(), id, counts);
    if (!this.#ledger.isFailing) void this.#ledger.flush();
  }

  #rowsOf({ identity, keyName }: Caller): string[] {
    if (this.#budgets.size === 0) return [];
    return monthRowsOf(identity.tenant, keyName).filter((id) => this.#budgets.has(id));
  }

  async #check(ids: readonly string[]): Promise<void> {
    if (this.#clock.nowMs() >= this.#restsUntilMs) {
      await within(READ_DEADLINE_MS, this.#refresh(ids), this.#clock).then(
        () => this.#noteReading(undefined),
        (error) => this.#noteReading(systemCodeOf(error) ?? messageOf(error)),
      );
    }
    for (const id of ids) {
      const budget = this.#budgets.get(id);
      const spent = this.#spentThisMonth().get(id) ?? NO_COUNTS;
      if (budget !== undefined && usedShareOf(budget, spent) >= 1)
        throw usedUp(budget, this.#month);
    }
  }

  #noteReading(problem: string | undefined): void {
    if (problem !== undefined) this.#restsUntilMs = this.#clock.nowMs() + REST_AFTER_FAILURE_MS;
    if (problem !== undefined && this.problem === undefined) {
      this.#log.error(
        { reason: problem },
        "budgets cannot be read, so this gateway counts by itself",
      );
    } else if (problem === undefined && this.problem !== undefined) {
      this.#log.info("budgets are read again");
    }
    this.problem = problem;
  }

  async #refresh(ids: readonly string[]): Promise<void> {
    const spent = this.#spentThisMonth();
    const stored = await this.#ledger.store.read(this.#month, ids);
    // Spending only grows, so the larger is the later: ours may include what is still on its way.
    for (const [id, counts] of stored) {
      spent.set(
        id,
        counts.map((count, index) => Math.max(count, spent.get(id)?.[index] ?? 0)),
      );
    }
  }

  #spentThisMonth(): Map<string, Counts> {
    const month = periodAt(Date.now(), "month");
    if (month !== this.#month) this.#spent = new Map();
    this.#month = month;
    return this.#spent;
  }
}

/** Cached tokens count like any others. */
export function usedShareOf({ monthlyTokens, monthlyCost }: MonthlyBudget, spent: Counts): number {
  const { promptTokens, outputTokens, cost } = named(spent);
  const shareOf = (used: number, limit: number = Number.POSITIVE_INFINITY): number =>
    limit === 0 ? 1 : used / limit;
  return Math.max(shareOf(promptTokens + outputTokens, monthlyTokens), shareOf(cost, monthlyCost));
}

function usedUp({ key }: MonthlyBudget, month: string): GatewayError {
  const holder = key === undefined ? "tenant" : "key";
  const renewal = periodAt(endOf(month), "day");
  const message = `This ${holder}'s monthly budget is used up. It starts again on ${renewal}, UTC.`;
  return new GatewayError("budget_exceeded", message, { rule: `${holder}_budget` });
}
