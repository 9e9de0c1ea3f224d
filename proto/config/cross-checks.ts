import { sha256Hex } from "../support/bearer-token.ts";
import { BLOCK_TOKENS } from "../worker/settings.ts";
import type { ReplicaAddress } from "./fields.ts";
import { tenantsOf } from "./issuers.ts";
import type { KeyPath, Mistake } from "./mistake.ts";
import { lanesOf, type ModelEntry, reservedTokens } from "./models.ts";
import { DEFAULT_POLICY } from "./policies.ts";
import { type ConfigFile, isValkeyUrl, type KeyEntry } from "./schema.ts";

export function keyHashOf({ key, sha256 }: KeyEntry): string {
  return sha256 ?? sha256Hex(key ?? "");
}

/** Mistakes that lie between two parts of a config, each of which is well formed. */
export function* crossCheck(config: ConfigFile): Generator<Mistake> {
  if (isValkeyUrl(config.state) && config.secret === undefined) {
    yield { path: ["state"], message: "with a state server, set secret too: it is not kept there" };
  }
  yield* checkKeys(config);
  yield* checkIssuers(config);
  yield* checkPolicies(config);
  yield* checkAliases(config);
  for (const [name, model] of Object.entries(config.models)) {
    for (const { path, message } of checkBudgets(model, config)) {
      yield { path: ["models", name, "budgets", ...path], message };
    }
    for (const { path, message } of checkLanes(model, config)) {
      yield { path: ["models", name, ...path], message };
    }
    for (const { path, message } of checkPools(model, config)) {
      yield { path: ["models", name, "urls", ...path], message };
    }
  }
}

function* checkKeys(config: ConfigFile): Generator<Mistake> {
  const { keys, admin } = config;
  const holders = new Map(admin ? [[sha256Hex(admin.key), "admin.key"]] : []);
  for (const [index, entry] of keys.entries()) {
    yield* checkPolicyName(entry.policy, ["keys", index, "policy"], config);
    const holder = holders.get(keyHashOf(entry));
    if (holder !== undefined) yield { path: ["keys", index], message: `the same key as ${holder}` };
    holders.set(keyHashOf(entry), `keys[${index}]`);
  }
}

function* checkPolicyName(name: string, path: KeyPath, config: ConfigFile): Generator<Mistake> {
  if (name !== DEFAULT_POLICY && !Object.hasOwn(config.policies, name)) {
    yield { path, message: "no policy has this name" };
  }
}

function* checkIssuers(config: ConfigFile): Generator<Mistake> {
  const seen = new Set<string>();
  for (const [name, entry] of Object.entries(config.issuers)) {
    const path = ["issuers", name];
    if (seen.has(entry.issuer)) yield { path, message: "another entry has the same issuer" };
    seen.add(entry.issuer);
    yield* checkPolicyName(entry.policy, [...path, "policy"], config);
    for (const table of ["users", "services"] as const) {
      for (const [subject, policy] of Object.entries(entry[table])) {
        yield* checkPolicyName(policy, [...path, table, subject], config);
      }
    }
  }
}

function* checkPolicies({ policies, models }: ConfigFile): Generator<Mistake> {
  for (const [name, policy] of Object.entries(policies)) {
    if (policy.endUsers === "require" && ["shared", "tenant"].includes(policy.scope)) {
      const message = `scope ${policy.scope} does not keep end users apart; use user or session`;
      yield { path: ["policies", name, "endUsers"], message };
    }
    for (const [index, model] of (policy.models ?? []).entries()) {
      if (Object.hasOwn(models, model)) continue;
      yield { path: ["policies", name, "models", index], message: "no model has this name" };
    }
  }
}

function* checkAliases({ models }: ConfigFile): Generator<Mistake> {
  const holders = new Map(Object.keys(models).map((name) => [name, name]));
  for (const [name, { aliases }] of Object.entries(models)) {
    for (const [index, alias] of aliases.entries()) {
      const holder = holders.get(alias);
      if (holder !== undefined) {
        const message = `this already names the model ${holder}`;
        yield { path: ["models", name, "aliases", index], message };
      }
      holders.set(alias, name);
    }
  }
}

export function isTokenTenant(tenant: string, { issuers }: Pick<ConfigFile, "issuers">): boolean {
  return Object.values(issuers).some((issuer) => tenantsOf(issuer)?.includes(tenant) ?? true);
}

function* checkPools(model: ModelEntry, { keys, models, issuers }: ConfigFile): Generator<Mistake> {
  const addressesOf = (entry: ModelEntry): ReplicaAddress[] => ("urls" in entry ? entry.urls : []);
  const everyAddress = Object.values(models).flatMap(addressesOf);
  for (const [index, { url, pool }] of addressesOf(model).entries()) {
    if (pool === undefined) continue;
    if (!keys.some(({ tenant }) => tenant === pool) && !isTokenTenant(pool, { issuers })) {
      yield {
        path: [index, "pool"],
        message: "a pool names its tenant, and no key has this tenant",
      };
    }
    if (everyAddress.some((other) => other.url === url && other.pool !== pool)) {
      yield { path: [index, "pool"], message: "another model sends other tenants to this server" };
    }
  }
}

function* checkLanes(model: ModelEntry, config: ConfigFile): Generator<Mistake> {
  const lanes = lanesOf(model);
  for (const [index, tenant] of lanes.entries()) {
    const path = ["lanes", index];
    if (lanes.indexOf(tenant) < index) yield { path, message: "this tenant is listed twice" };
    if (!config.keys.some((key) => key.tenant === tenant) && !isTokenTenant(tenant, config)) {
      yield { path, message: "a lane names its tenant, and no key has this tenant" };
    }
  }
  if (model.engine !== "embedded") return;
  if (lanes.length > 0 && model.eviction === "pooled") {
    yield {
      path: ["lanes"],
      message: "under eviction: pooled, lanes would share their cache room",
    };
  }
  if (lanes.length === 0 && model.laneSlotMs !== undefined) {
    yield { path: ["laneSlotMs"], message: "there are no slots unless lanes lists a tenant" };
  }
}

function* checkBudgets(
  model: ModelEntry,
  { keys, policies, issuers }: ConfigFile,
): Generator<Mistake> {
  const accounts = new Set<string>();
  for (const [index, { tenant, user }] of model.budgets.entries()) {
    const account = JSON.stringify([tenant, user]);
    if (accounts.has(account)) yield { path: [index], message: "this budget is given twice" };
    accounts.add(account);
    if (user === undefined && isTokenTenant(tenant, { issuers })) continue;
    const own = keys.filter(
      (key) => key.tenant === tenant && (user === undefined || key.user === user),
    );
    const scopes = user === undefined ? ["tenant", "user", "session"] : ["user", "session"];
    if (own.length === 0) {
      yield { path: [index], message: "no key belongs to this tenant or user" };
    } else if (!own.some(({ policy }) => scopes.includes(policies[policy]?.scope ?? "user"))) {
      yield { path: [index], message: `this budget needs a key with scope ${scopes.join(" or ")}` };
    }
  }
  if (model.engine !== "embedded" || model.budgets.length === 0) return;
  if (model.eviction === "pooled") {
    yield { path: [], message: "eviction: pooled has no caps or reserves" };
  } else if (reservedTokens(model.budgets, BLOCK_TOKENS) > model.cacheTokens) {
    yield { path: [], message: "the reserves add up to more than cacheTokens" };
  }
}
