import type { Config } from "../../../proto/config/config.ts";
import { tenantsOf } from "../../../proto/config/issuers.ts";
import { type KeyEntry, keyHashOf, tenantsOfKey } from "../../../proto/config/keys.ts";
import { DEFAULT_POLICY } from "../../../proto/config/policies.ts";
import type { LoggedRequest } from "../../../proto/logged-request.ts";
import { ANY_NEIGHBOURS, type Caller, principalOf } from "../../identity/caller.ts";
import { callerNamedBy } from "../../identity/claims.ts";
import { permissionsOf } from "../../identity/policy.ts";

const UNNAMED = "unnamed";

/** How a logged request would prove who sent it. */
export interface Match {
  /** Only a name from the config. */
  readonly tenant: string | undefined;
  readonly headers?: Readonly<Record<string, string>>;
  readonly caller?: Caller;
  /** The log names someone whom the config lacks, names too little, or fits keys that differ. */
  readonly doubt?: "unknown" | "unnamed" | "ambiguous";
}

/** A config may hold only a key's hash, so the hash itself serves as the key. */
export function withUsableKeys(config: Config): Config {
  const keys = config.keys.map((entry) => ({ ...entry, key: keyHashOf(entry), sha256: undefined }));
  return { ...config, keys };
}

/** Finds the key, proxy or issuer that would speak for a log's caller. */
export class CallerMatcher {
  readonly #config: Config;
  readonly #proxies: readonly KeyEntry[];
  /** By hash, and by tenant and name or user, where either may be left out. */
  readonly #keys = new Map<string, KeyEntry[]>();
  readonly #chosen = new WeakMap<readonly KeyEntry[], Match | undefined>();

  constructor(config: Config) {
    this.#config = config;
    // A key that works comes before one that it replaced.
    const keys = config.keys.toSorted((left, right) => isRetired(left) - isRetired(right));
    this.#proxies = keys.filter(({ proxy }) => proxy);
    for (const entry of keys.filter(({ proxy }) => !proxy)) {
      const slots = [entry.tenant, undefined].flatMap((tenant) => [
        slotOf(tenant, "any"),
        slotOf(tenant, "user", entry.user),
        ...(entry.name ? [slotOf(tenant, "name", entry.name)] : []),
      ]);
      for (const slot of [keyHashOf(entry), ...slots]) {
        if (this.#keys.get(slot)?.push(entry) === undefined) this.#keys.set(slot, [entry]);
      }
    }
  }

  match(logged: LoggedRequest): Match {
    const { tenant, user, key } = logged;
    return (
      (key && (this.#keyAt(key) ?? this.#keyAt(slotOf(tenant, "name", key)))) ||
      (user && this.#keyAt(slotOf(tenant, "user", user))) ||
      this.#proxyFor(logged) ||
      this.#tokenFor(logged) ||
      (tenant && this.#keyAt(slotOf(tenant, "user"))) ||
      (!(tenant && user) && this.#keyAt(slotOf(tenant, "any"))) ||
      this.#strangerFor(logged)
    );
  }

  /** Nothing if the keys there are of several tenants. */
  #keyAt(slot: string): Match | undefined {
    const entries = this.#keys.get(slot);
    if (entries === undefined) return undefined;
    if (!this.#chosen.has(entries)) this.#chosen.set(entries, choiceAmong(entries));
    return this.#chosen.get(entries);
  }

  #proxyFor({ tenant, user, key, headers = {} }: LoggedRequest): Match | undefined {
    for (const entry of this.#proxies) {
      const { tenantHeader = "", userHeader = "" } = entry.proxy ?? {};
      const named = headers[tenantHeader] ?? tenant;
      if (named === undefined || !tenantsOfKey(entry).includes(named)) continue;
      // As in the LiteLLM example, a key with no user stands for one, and a comma is escaped.
      const holder = headers[userHeader] ?? (user ?? key ?? "").replaceAll(",", "%2C");
      const names = { [tenantHeader]: named, [userHeader]: holder };
      return { tenant: named, headers: { ...names, ...credentialOf(entry) } };
    }
    return undefined;
  }

  #tokenFor({ tenant, user = UNNAMED }: LoggedRequest): Match | undefined {
    const { issuers, policies } = this.#config;
    for (const [name, issuer] of Object.entries(issuers)) {
      const [named, listed] = [tenant ?? issuer.tenant, tenantsOf(issuer)];
      if (named === undefined || listed?.includes(named) === false) continue;
      const identity = { issuer: name, tenant: named, user };
      const caller = callerNamedBy(identity, undefined, issuer, policies);
      return { tenant: listed ? named : `any of issuer ${name}`, caller };
    }
    return undefined;
  }

  /** Its requests are still checked, as they would be once it had a key under the default policy. */
  #strangerFor({ tenant, user = UNNAMED }: LoggedRequest): Match {
    const identity = { tenant: tenant ?? UNNAMED, user };
    const principal = principalOf(identity);
    const permissions = permissionsOf([DEFAULT_POLICY], this.#config.policies);
    return {
      tenant: tenant && this.#keys.has(slotOf(tenant, "any")) ? tenant : undefined,
      caller: { identity, principal, keyId: principal, neighbours: ANY_NEIGHBOURS, ...permissions },
      doubt: tenant === undefined ? "unnamed" : "unknown",
    };
  }
}

function choiceAmong(entries: readonly KeyEntry[]): Match | undefined {
  const [first] = entries as [KeyEntry];
  const rivals = entries.filter((entry) => isRetired(entry) === isRetired(first));
  if (rivals.some(({ tenant }) => tenant !== first.tenant)) return undefined;
  const differ = rivals.some(({ policy, role }) => policy !== first.policy || role !== first.role);
  const doubt = differ ? "ambiguous" : undefined;
  return { tenant: first.tenant, headers: credentialOf(first), doubt };
}

function slotOf(tenant: string | undefined, by: "any" | "user" | "name", name?: string): string {
  return JSON.stringify([tenant, by, name]);
}

function isRetired({ disabled, expires }: KeyEntry): number {
  return Number(disabled === true || Date.parse(expires ?? "") <= Date.now());
}

function credentialOf(entry: KeyEntry): Record<string, string> {
  return { authorization: `Bearer ${keyHashOf(entry)}` };
}
