import type { Budget } from "../../proto/config/usage.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { type Counts, named } from "./counts.ts";
import { endOf, periodAt, SPANS, type Span } from "./periods.ts";
import { holderRowOf } from "./usage-store.ts";

export const SPAN_WORDS = { month: "monthly", day: "daily" } as const;

/** What one tenant, key or user may spend in a month, or in a day. */
export interface Allowance {
  readonly holder: "tenant" | "key" | "user";
  /** The holder's row in a table of totals. */
  readonly id: string;
  readonly span: Span;
  readonly tokens: number | undefined;
  readonly cost: number | undefined;
}

/** The config's budgets, by whom they bind. */
export class Allowances {
  readonly #named = new Map<string, Budget>();
  readonly #forEachUser = new Map<string, Budget>();

  constructor(budgets: readonly Budget[]) {
    for (const budget of budgets) {
      if (budget.eachUser) this.#forEachUser.set(budget.tenant, budget);
      else this.#named.set(holderRowOf(budget), budget);
    }
  }

  get isEmpty(): boolean {
    return this.#named.size + this.#forEachUser.size === 0;
  }

  of({ identity: { tenant, user = "" }, keyName }: Caller): Allowance[] {
    if (this.isEmpty) return [];
    const userRow = holderRowOf({ tenant, user });
    const shared = [
      this.#named.get(holderRowOf({ tenant })),
      keyName ? this.#named.get(holderRowOf({ tenant, key: keyName })) : undefined,
    ];
    const own = this.#named.get(userRow) ?? this.#forEachUser.get(tenant);
    return [
      ...shared.flatMap((budget) => (budget ? allowancesIn(budget) : [])),
      ...(own ? allowancesIn({ ...own, user }) : []),
    ];
  }
}

export function allowancesIn(budget: Budget): Allowance[] {
  const keyOrTenant = budget.key === undefined ? "tenant" : "key";
  const holder = budget.user === undefined ? keyOrTenant : "user";
  return SPANS.flatMap((span) => {
    const tokens = budget[`${SPAN_WORDS[span]}Tokens`];
    const cost = budget[`${SPAN_WORDS[span]}Cost`];
    if (tokens === undefined && cost === undefined) return [];
    return { holder, id: holderRowOf(budget), span, tokens, cost };
  });
}

/** Cached tokens count like any others. */
export function usedShareOf({ tokens, cost }: Allowance, counts: Counts): number {
  const spent = named(counts);
  const shareOf = (used: number, limit: number = Number.POSITIVE_INFINITY): number =>
    limit === 0 ? 1 : used / limit;
  return Math.max(
    shareOf(spent.promptTokens + spent.outputTokens, tokens),
    shareOf(spent.cost, cost),
  );
}

export function usedUp({ holder, span }: Allowance, nowMs: number): GatewayError {
  const renewal = periodAt(endOf(periodAt(nowMs, span)), "day");
  return new GatewayError(
    "budget_exceeded",
    `This ${holder}'s ${SPAN_WORDS[span]} budget is used up. It starts again on ${renewal}, UTC.`,
    { rule: `${holder}_budget` },
  );
}
