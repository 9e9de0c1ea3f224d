import { CALENDAR } from "../core/calendar.ts";
import type { Caller } from "../identity/caller.ts";
import { ANY } from "../identity/roster.ts";
import { isAloneInTenant, partOf } from "../limits/own-use.ts";
import type { Accounting } from "./accounting.ts";
import { type Allowance, usedShareOf } from "./allowances.ts";
import { type Counts, NO_COUNTS, named, roundedCost } from "./counts.ts";
import { endOf, periodAt, SPANS, totalsAt } from "./periods.ts";
import { readPeriod } from "./report.ts";
import { callerRowOf, spenderOf } from "./usage-store.ts";

/**
 * What a caller may know of usage: its own bill, and its budgets. It reads only what has been billed.
 * What is set aside for requests in flight stays out, since that would show when others are at work.
 * So would the time that a flush takes, so the newest counts arrive with the ledger's next write.
 */
export async function ownUsage(
  caller: Caller,
  roster: readonly Caller[],
  { ledger, budgets }: Accounting,
): Promise<object> {
  const nowMs = CALENDAR.nowMs();
  const { tenant, user = null } = caller.identity;
  const spender = spenderOf(caller);
  const ownRow = spender && callerRowOf(tenant, spender);
  const readings = SPANS.map(async (span) => {
    const allowances = budgets.allowancesOf(caller).filter((each) => each.span === span);
    const ids = allowances.map(({ id }) => id).concat(ownRow ?? []);
    const rows = await readPeriod(ledger, totalsAt(nowMs, span), ids);
    const period = periodAt(nowMs, span);
    const standings = allowances.map((allowance) => ({
      holder: allowance.holder,
      span,
      resetsAt: new Date(endOf(period)).toISOString(),
      ...standingOf(allowance, rows.get(allowance.id), isShared(allowance, caller, roster)),
    }));
    const usage = ownRow ? { period, ...named(rows.get(ownRow) ?? NO_COUNTS) } : null;
    return { span, usage, standings };
  });
  const spans = await Promise.all(readings);
  return {
    object: "usage",
    tenant,
    user,
    ...Object.fromEntries(spans.map(({ span, usage }) => [span, usage])),
    budgets: spans.flatMap(({ standings }) => standings),
  };
}

/**
 * Of a shared budget it learns only what a 402 would tell it. Rounding would not do: by spending up
 * to the edge of a step, a caller could still measure another's request exactly.
 */
function standingOf(allowance: Allowance, counts: Counts = NO_COUNTS, isShared: boolean): object {
  const { promptTokens, outputTokens, cost } = named(counts);
  const amountOf = (limit: number | undefined, spent: number): object | undefined => {
    if (limit === undefined) return undefined;
    return { limit, remaining: isShared ? null : roundedCost(Math.max(0, limit - spent)) };
  };
  return {
    isShared,
    isUsedUp: usedShareOf(allowance, counts) >= 1,
    tokens: amountOf(allowance.tokens, promptTokens + outputTokens),
    cost: amountOf(allowance.cost, cost),
  };
}

/** It goes by who could draw on the budget, and never by who has. */
function isShared({ holder }: Allowance, caller: Caller, roster: readonly Caller[]): boolean {
  const { issuer, tenant, user } = caller.identity;
  if (isAloneInTenant(caller)) return false;
  // A proxy's key is that of all its users.
  if (holder === "key") {
    return roster.some(
      ({ keyName, identity: other }) =>
        keyName === caller.keyName && other.tenant === tenant && other.issuer !== undefined,
    );
  }
  if (holder === "tenant" || user === undefined || partOf(caller) !== "") return true;
  // A user's budget goes by name alone, and another issuer may give that name to someone else.
  return roster.some(
    ({ identity: other }) =>
      other.issuer !== issuer &&
      (other.tenant === tenant || other.tenant === ANY) &&
      (other.user === user || other.user === ANY),
  );
}
