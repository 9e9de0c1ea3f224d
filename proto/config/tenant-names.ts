import { tenantsOf } from "./issuers.ts";
import { type KeyEntry, policyNameFor, tenantsOfKey } from "./keys.ts";
import type { KeyPath, Mistake } from "./mistake.ts";
import type { ModelEntry } from "./models.ts";
import type { ConfigFile } from "./schema.ts";

type Parts = Pick<ConfigFile, "keys" | "issuers" | "models" | "policies" | "limits" | "usage">;

/** The callers that a config can name. A disabled key counts, so that disabling one is never a mistake. */
export class NamedCallers {
  readonly #config: Pick<Parts, "keys" | "issuers">;
  #byTenant: Map<string, KeyEntry[]> | undefined;
  readonly #indexes = new Map<string, Map<string, KeyEntry[]>>();

  constructor(config: Pick<Parts, "keys" | "issuers">) {
    this.#config = config;
  }

  hasTokens(tenant: string): boolean {
    const issuers = Object.values(this.#config.issuers);
    return issuers.some((issuer) => tenantsOf(issuer)?.includes(tenant) ?? true);
  }

  hasTenant(tenant: string): boolean {
    return this.hasTokens(tenant) || this.keysOf(tenant).length > 0;
  }

  hasUser(tenant: string, user: string): boolean {
    return (
      this.hasTokens(tenant) ||
      this.keysWith(tenant, "user", user).length > 0 ||
      this.keysWith(tenant, "user", "").some(({ proxy }) => proxy)
    );
  }

  keysOf(tenant: string): readonly KeyEntry[] {
    this.#byTenant ??= groupedBy("tenant", this.#config.keys);
    return this.#byTenant.get(tenant) ?? [];
  }

  keysWith(tenant: string, field: "name" | "user", value: string): readonly KeyEntry[] {
    const id = `${field} ${tenant}`;
    const index = this.#indexes.get(id) ?? groupedBy(field, this.keysOf(tenant));
    this.#indexes.set(id, index);
    return index.get(value) ?? [];
  }
}

function groupedBy(
  field: "tenant" | "name" | "user",
  keys: readonly KeyEntry[],
): Map<string, KeyEntry[]> {
  const groups = new Map<string, KeyEntry[]>();
  for (const entry of keys) {
    for (const value of field === "tenant" ? tenantsOfKey(entry) : [entry[field] ?? ""]) {
      const group = groups.get(value);
      if (group === undefined) groups.set(value, [entry]);
      else group.push(entry);
    }
  }
  return groups;
}

export interface IdleLimit extends Mistake {
  /** Stays the same when the setting moves within its list. */
  readonly id: string;
}

/**
 * Rates, budgets, pools and lanes that apply to no caller, so that whoever they were meant for goes
 * without. Deleting a tenant's last key from a keys file leaves these too, and that must never fail.
 */
export function* idleLimits(config: Parts): Generator<IdleLimit> {
  const callers = new NamedCallers(config);
  for (const tenant of Object.keys(config.limits.tenantRates)) {
    if (callers.hasTenant(tenant)) continue;
    yield idle(["limits", "tenantRates", tenant], [], "no key or issuer has this tenant");
  }
  for (const [index, { tenant, key, user }] of config.usage.budgets.entries()) {
    const path = ["usage", "budgets", index];
    if (!callers.hasTenant(tenant)) {
      yield idle([...path, "tenant"], [tenant, key], "no key or issuer has this tenant");
    } else if (key !== undefined && callers.keysWith(tenant, "name", key).length === 0) {
      yield idle([...path, "key"], [tenant, key], "no key of this tenant has this name");
    } else if (user !== undefined && !callers.hasUser(tenant, user)) {
      yield idle([...path, "user"], [tenant, user], "no key of this tenant has this user");
    }
  }
  for (const [name, model] of Object.entries(config.models)) {
    yield* idleIn(model, ["models", name], callers, config);
  }
}

function* idleIn(
  model: ModelEntry,
  root: KeyPath,
  callers: NamedCallers,
  { policies }: Parts,
): Generator<IdleLimit> {
  for (const [index, { pool }] of ("urls" in model ? model.urls : []).entries()) {
    if (pool === undefined || callers.hasTenant(pool)) continue;
    const message = "a pool names its tenant, and no key has this tenant";
    yield idle([...root, "urls", index, "pool"], [pool], message);
  }
  for (const [index, tenant] of model.lanes.entries()) {
    if (callers.hasTenant(tenant)) continue;
    const message = "a lane names its tenant, and no key has this tenant";
    yield idle([...root, "lanes", index], [tenant], message);
  }
  for (const [index, { tenant, user }] of model.budgets.entries()) {
    if (user === undefined && callers.hasTokens(tenant)) continue;
    const own =
      user === undefined ? callers.keysOf(tenant) : callers.keysWith(tenant, "user", user);
    const scopes = user === undefined ? ["tenant", "user", "session"] : ["user", "session"];
    const fits = (entry: KeyEntry): boolean =>
      scopes.includes(policies[policyNameFor(entry, tenant)]?.scope ?? "user");
    if (own.some(fits)) continue;
    const message =
      own.length === 0
        ? "no key belongs to this tenant or user"
        : `this budget needs a key with scope ${scopes.join(" or ")}`;
    yield idle([...root, "budgets", index], [tenant, user], message);
  }
}

function idle(path: KeyPath, names: readonly (string | undefined)[], message: string): IdleLimit {
  const id = JSON.stringify([path.filter((step) => typeof step !== "number"), names]);
  return { path, message, id };
}

/** Those that `next` brings, leaving out any that the same callers would leave idle in `running`. */
export function newIdleLimits(next: Parts, running: Parts): IdleLimit[] {
  const found = [...idleLimits(next)];
  const { keys, issuers } = next;
  const earlier = found.length > 0 ? idleLimits({ ...running, keys, issuers }) : [];
  const earlierIds = new Set(Array.from(earlier, ({ id }) => id));
  return found.filter(({ id }) => !earlierIds.has(id));
}
