import { BLOCK_TOKENS } from "../worker/settings.ts";
import type { ReplicaAddress } from "./fields.ts";
import { tenantsOf } from "./issuers.ts";
import { checkKeys, PROXY_ISSUER_PREFIX } from "./keys.ts";
import { checkMcp } from "./mcp-checks.ts";
import type { KeyPath, Mistake } from "./mistake.ts";
import { checkModelLinks } from "./model-links.ts";
import { type ModelEntry, reservedTokens } from "./models.ts";
import { DEFAULT_POLICY } from "./policies.ts";
import { type ConfigFile, isValkeyUrl } from "./schema.ts";
import { idleLimits } from "./tenant-names.ts";

/** Mistakes that lie between two parts of a config, each of which is well formed. */
export function* crossCheck(config: ConfigFile): Generator<Mistake> {
  if (isValkeyUrl(config.state) && config.secret === undefined) {
    yield { path: ["state"], message: "with a state server, set secret too: it is not kept there" };
  }
  const policyNames = Object.keys(config.policies);
  yield* checkKeys(config.keys, ["keys"], {
    policyNames,
    adminKey: config.admin?.key,
    otherKeys: [],
  });
  yield* checkIssuers(config);
  yield* checkPolicies(config);
  yield* checkMcp(config);
  yield* checkModelLinks(config);
  yield* checkUsageBudgets(config);
  // With a keys file, these are found once it is read.
  if (config.keysFile === undefined) yield* idleLimits(config);
  for (const [name, model] of Object.entries(config.models)) {
    for (const { path, message } of checkBudgets(model)) {
      yield { path: ["models", name, "budgets", ...path], message };
    }
    for (const { path, message } of checkLanes(model)) {
      yield { path: ["models", name, ...path], message };
    }
    for (const { path, message } of [...checkPools(model, config), ...checkPrefillers(model)]) {
      yield { path: ["models", name, "urls", ...path], message };
    }
  }
}

function* checkUsageBudgets({ usage, models, adapters }: ConfigFile): Generator<Mistake> {
  const offered = Object.entries({ ...models, ...adapters });
  const hasPrices = offered.some(([, { prices = {} }]) => Object.values(prices).some(Boolean));
  const accounts = new Set<string>();
  let costKey: string | undefined;
  for (const [index, budget] of usage.budgets.entries()) {
    const { tenant, key, user, eachUser = false } = budget;
    const path = ["usage", "budgets", index];
    const account = JSON.stringify([tenant, key, user, eachUser]);
    if (accounts.has(account)) yield { path, message: "this budget is given twice" };
    accounts.add(account);
    if (!usage.enabled) yield { path, message: "a budget needs usage to be enabled" };
    for (const limit of ["monthlyCost", "dailyCost"] as const) {
      if (budget[limit] === undefined) continue;
      costKey ??= limit;
      if (hasPrices) continue;
      yield { path: [...path, limit], message: "no model has prices, so nothing costs anything" };
    }
  }
  if (!hasPrices || costKey === undefined) return;
  for (const [name, { prices }] of offered) {
    if (prices !== undefined) continue;
    const message = `no ${costKey} would limit this model; give it prices, or {} if it is free`;
    yield { path: ["models", name, "prices"], message };
  }
}

function* checkPolicyName(name: string, path: KeyPath, config: ConfigFile): Generator<Mistake> {
  if (name !== DEFAULT_POLICY && !Object.hasOwn(config.policies, name)) {
    yield { path, message: "no policy has this name" };
  }
}

function* checkIssuers(config: ConfigFile): Generator<Mistake> {
  const seen = new Set<string>();
  const hasKeys = config.keys.length > 0 || config.keysFile !== undefined;
  const hasOthers = hasKeys || Object.keys(config.issuers).length > 1;
  for (const [name, entry] of Object.entries(config.issuers)) {
    const path = ["issuers", name];
    if (seen.has(entry.issuer)) yield { path, message: "another entry has the same issuer" };
    seen.add(entry.issuer);
    if (name.startsWith(PROXY_ISSUER_PREFIX)) {
      yield { path, message: `names that start with ${PROXY_ISSUER_PREFIX} are kept for proxies` };
    }
    if (hasOthers && tenantsOf(entry) === undefined) {
      const message = "list its tenants, or it could name those of API keys and of other issuers";
      yield { path: [...path, "tenants"], message };
    }
    yield* checkPolicyName(entry.policy, [...path, "policy"], config);
    for (const table of ["users", "services"] as const) {
      for (const [subject, policy] of Object.entries(entry[table])) {
        yield* checkPolicyName(policy, [...path, table, subject], config);
      }
    }
  }
}

function* checkPolicies({ policies, models, adapters }: ConfigFile): Generator<Mistake> {
  for (const [name, policy] of Object.entries(policies)) {
    if (policy.endUsers === "require" && ["shared", "tenant"].includes(policy.scope)) {
      const message = `scope ${policy.scope} does not keep end users apart; use user or session`;
      yield { path: ["policies", name, "endUsers"], message };
    }
    for (const [index, model] of (policy.models ?? []).entries()) {
      if (Object.hasOwn(models, model) || Object.hasOwn(adapters, model)) continue;
      yield { path: ["policies", name, "models", index], message: "no model has this name" };
    }
  }
}

function* checkPools(model: ModelEntry, { models }: ConfigFile): Generator<Mistake> {
  const addressesOf = (entry: ModelEntry): ReplicaAddress[] => ("urls" in entry ? entry.urls : []);
  const everyAddress = Object.values(models).flatMap(addressesOf);
  for (const [index, { url, pool }] of addressesOf(model).entries()) {
    if (pool === undefined) continue;
    if (everyAddress.some((other) => other.url === url && other.pool !== pool)) {
      yield { path: [index, "pool"], message: "another model sends other tenants to this server" };
    }
  }
}

function* checkPrefillers(model: ModelEntry): Generator<Mistake> {
  const addresses = "urls" in model ? model.urls : [];
  for (const [index, { url, pool, prefill }] of addresses.entries()) {
    if (!prefill) continue;
    const path = [index, "prefill"];
    if (model.engine !== "vllm" || model.task !== "generate") {
      yield { path, message: "prefillers need engine: vllm, and task: generate" };
    } else if (model.lanes.length > 0) {
      yield { path, message: "no request is split under lanes, so this replica would get none" };
    } else if (new URL(url).pathname !== "/") {
      yield { path, message: "the sidecar reaches a prefiller by host and port, with no path" };
    } else if (!addresses.some((other) => other.pool === pool && !other.prefill)) {
      yield { path, message: "a prefiller needs a replica that decodes, with the same pool" };
    }
  }
}

function* checkLanes(model: ModelEntry): Generator<Mistake> {
  const { lanes } = model;
  for (const [index, tenant] of lanes.entries()) {
    const path = ["lanes", index];
    if (lanes.indexOf(tenant) < index) yield { path, message: "this tenant is listed twice" };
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

function* checkBudgets(model: ModelEntry): Generator<Mistake> {
  const accounts = new Set<string>();
  for (const [index, { tenant, user }] of model.budgets.entries()) {
    const account = JSON.stringify([tenant, user]);
    if (accounts.has(account)) yield { path: [index], message: "this budget is given twice" };
    accounts.add(account);
  }
  if (model.engine !== "embedded" || model.budgets.length === 0) return;
  if (model.eviction === "pooled") {
    yield { path: [], message: "eviction: pooled has no caps or reserves" };
  } else if (reservedTokens(model.budgets, BLOCK_TOKENS) > model.cacheTokens) {
    yield { path: [], message: "the reserves add up to more than cacheTokens" };
  }
}
