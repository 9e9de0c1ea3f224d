import { formatPercent, plural } from "../../../../proto/report/numbers.ts";
import { isProxied } from "../../../identity/proxy.ts";
import { SPAN_WORDS } from "../../../usage/allowances.ts";
import { DAY_MS } from "../../../usage/periods.ts";
import type { Deployment } from "../../deployment.ts";
import type { BudgetFacts, StatusFacts } from "./facts.ts";

const EXPIRY_NOTICE_DAYS = 14;
const NOTICED_BUDGET_SHARE = 0.9;
const MAX_NAMED_KEYS = 5;

/** What is worth a look, though nothing is broken. */
export function notesOf(facts: StatusFacts, deployment: Deployment): string[] {
  return [
    ...notesOn(facts),
    ...expiringKeys(deployment),
    ...deployment.problems.warnings.map(asSentence),
  ];
}

function* notesOn({ prefixes, usage }: StatusFacts): Generator<string> {
  for (const { model, tenant, counts } of prefixes) {
    if (counts.does_not_fit === 0) continue;
    yield `A replica of ${model} has no room for ${counts.does_not_fit} of the prefixes of ${tenant || "the operator"}, so each reader there computes its own copy.`;
  }
  for (const budget of typeof usage === "string" ? [] : usage.budgets) {
    const { span, usedShare } = budget;
    const [holder, own] = [holderOf(budget), `its ${SPAN_WORDS[span]} budget`];
    if (usedShare >= 1) yield `${holder} has used up ${own}, and is refused.`;
    else if (usedShare >= NOTICED_BUDGET_SHARE)
      yield `${holder} has used ${formatPercent(usedShare)} of ${own}.`;
  }
}

function holderOf({ tenant, key, user }: BudgetFacts): string {
  if (user !== undefined) return `The user ${user} of ${tenant}`;
  return key === undefined ? `The tenant ${tenant}` : `The key ${key} of ${tenant}`;
}

function* expiringKeys({ keyring }: Deployment): Generator<string> {
  const nowMs = Date.now();
  const expiring = keyring.roster.filter(
    ({ expiresAtMs = 0 }) =>
      expiresAtMs > nowMs && expiresAtMs < nowMs + EXPIRY_NOTICE_DAYS * DAY_MS,
  );
  // A proxy's key is on the roster once for each of its tenants.
  const proxies = new Set(expiring.filter(isProxied).map(({ keyName }) => `the proxy ${keyName}`));
  const all = expiring
    .filter((caller) => !isProxied(caller))
    .map(({ keyName = "a key", identity }) => `${keyName} of ${identity.tenant}`)
    .concat([...proxies]);
  if (all.length === 0) return;
  const names = all.slice(0, MAX_NAMED_KEYS);
  if (all.length > MAX_NAMED_KEYS) names.push(`and ${all.length - MAX_NAMED_KEYS} more`);
  yield `Within ${EXPIRY_NOTICE_DAYS} days, ${plural(all.length, "key")} will expire: ${names.join(", ")}.`;
}

function asSentence(warning: string): string {
  return `Config: ${warning.replace(/\.?$/, ".")}`;
}
