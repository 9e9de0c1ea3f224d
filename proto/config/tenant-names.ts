import { tenantsOf } from "./issuers.ts";
import type { KeyEntry } from "./keys.ts";
import type { Mistake } from "./mistake.ts";
import { lanesOf, type ModelEntry } from "./models.ts";
import type { ConfigFile } from "./schema.ts";

type Parts = Pick<ConfigFile, "keys" | "issuers" | "models" | "policies">;

export function isTokenTenant(tenant: string, { issuers }: Pick<Parts, "issuers">): boolean {
  return Object.values(issuers).some((issuer) => tenantsOf(issuer)?.includes(tenant) ?? true);
}

export function isKnownTenant(tenant: string, config: Pick<Parts, "keys" | "issuers">): boolean {
  return config.keys.some((key) => key.tenant === tenant) || isTokenTenant(tenant, config);
}

/**
 * Pools, lanes and cache budgets that no caller would get. With a keys file these are only warnings,
 * since taking a tenant's last key out of it must never fail.
 */
export function* unusedReservations(config: Parts): Generator<Mistake> {
  for (const [name, model] of Object.entries(config.models)) {
    for (const { path, message } of unusedIn(model, config)) {
      yield { path: ["models", name, ...path], message };
    }
  }
}

function* unusedIn(model: ModelEntry, config: Parts): Generator<Mistake> {
  for (const [index, { pool }] of ("urls" in model ? model.urls : []).entries()) {
    if (pool === undefined || isKnownTenant(pool, config)) continue;
    const message = "a pool names its tenant, and no key has this tenant";
    yield { path: ["urls", index, "pool"], message };
  }
  for (const [index, tenant] of lanesOf(model).entries()) {
    if (isKnownTenant(tenant, config)) continue;
    yield {
      path: ["lanes", index],
      message: "a lane names its tenant, and no key has this tenant",
    };
  }
  for (const [index, { tenant, user }] of model.budgets.entries()) {
    if (user === undefined && isTokenTenant(tenant, config)) continue;
    const own = config.keys.filter(
      (key) => key.tenant === tenant && (user === undefined || key.user === user),
    );
    const scopes = user === undefined ? ["tenant", "user", "session"] : ["user", "session"];
    const fits = ({ policy }: KeyEntry): boolean =>
      scopes.includes(config.policies[policy]?.scope ?? "user");
    const path = ["budgets", index];
    if (own.length === 0) yield { path, message: "no key belongs to this tenant or user" };
    else if (!own.some(fits))
      yield { path, message: `this budget needs a key with scope ${scopes.join(" or ")}` };
  }
}
