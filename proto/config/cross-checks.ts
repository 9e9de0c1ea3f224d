import { sha256Hex } from "../bearer-token.ts";
import { BLOCK_TOKENS } from "../worker-settings.ts";
import type { ReplicaAddress } from "./fields.ts";
import type { Mistake } from "./mistake.ts";
import {
  type Budget,
  type EmbeddedModel,
  isHttpModel,
  type ModelEntry,
  type WorkerModel,
} from "./models.ts";
import { type ConfigFile, DEFAULT_POLICY, type KeyEntry } from "./schema.ts";

export function keyHashOf({ key, sha256 }: KeyEntry): string {
  return sha256 ?? sha256Hex(key ?? "");
}

/** Mistakes that lie between two parts of a config, each of which is well formed. */
export function* crossCheck(config: ConfigFile): Generator<Mistake> {
  yield* checkKeys(config);
  for (const [name, model] of Object.entries(config.models)) {
    for (const { path, message } of isHttpModel(model) ? [] : checkBudgets(model, config)) {
      yield { path: ["models", name, "budgets", ...path], message };
    }
    for (const { path, message } of checkPools(model, config)) {
      yield { path: ["models", name, "urls", ...path], message };
    }
  }
}

function* checkKeys({ keys, policies, admin }: ConfigFile): Generator<Mistake> {
  const holders = new Map(admin ? [[sha256Hex(admin.key), "admin.key"]] : []);
  for (const [index, entry] of keys.entries()) {
    if (entry.policy !== DEFAULT_POLICY && !Object.hasOwn(policies, entry.policy)) {
      yield { path: ["keys", index, "policy"], message: "no policy has this name" };
    }
    const holder = holders.get(keyHashOf(entry));
    if (holder !== undefined) yield { path: ["keys", index], message: `the same key as ${holder}` };
    holders.set(keyHashOf(entry), `keys[${index}]`);
  }
}

function* checkPools(model: ModelEntry, { keys, models }: ConfigFile): Generator<Mistake> {
  const addressesOf = (entry: ModelEntry): ReplicaAddress[] => ("urls" in entry ? entry.urls : []);
  const everyAddress = Object.values(models).flatMap(addressesOf);
  for (const [index, { url, pool }] of addressesOf(model).entries()) {
    if (pool === undefined) continue;
    if (!keys.some(({ tenant }) => tenant === pool)) {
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

function* checkBudgets(
  model: EmbeddedModel | WorkerModel,
  { keys, policies }: ConfigFile,
): Generator<Mistake> {
  const accounts = new Set<string>();
  for (const [index, { tenant, user }] of model.budgets.entries()) {
    const account = JSON.stringify([tenant, user]);
    if (accounts.has(account)) yield { path: [index], message: "this budget is given twice" };
    accounts.add(account);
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
  } else if (reservedTokens(model.budgets) > model.cacheTokens) {
    yield { path: [], message: "the reserves add up to more than cacheTokens" };
  }
}

/** Users' reserves lie inside their tenant's, and each takes whole blocks. */
function reservedTokens(budgets: readonly Budget[]): number {
  const sum = (some: readonly Budget[]): number =>
    some.reduce(
      (total, { reserveTokens = 0 }) => total + Math.ceil(reserveTokens / BLOCK_TOKENS),
      0,
    );

  let blocks = 0;
  for (const tenant of new Set(budgets.map((budget) => budget.tenant))) {
    const own = budgets.filter((budget) => budget.tenant === tenant);
    const tenantBlocks = sum(own.filter(({ user }) => user === undefined));
    blocks += Math.max(tenantBlocks, sum(own) - tenantBlocks);
  }
  return blocks * BLOCK_TOKENS;
}
