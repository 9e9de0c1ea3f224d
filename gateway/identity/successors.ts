import type { Identity } from "../../kvcache/domain.ts";
import type { Config } from "../../proto/config/config.ts";
import { tenantsOf } from "../../proto/config/issuers.ts";
import type { Caller } from "./caller.ts";
import { callerNamedBy } from "./claims.ts";
import { asUser, isProxied } from "./proxy.ts";
import { ANY } from "./roster.ts";

/** What is kept of a caller, to find later who can still act as it. */
export interface CallerTrace {
  readonly identity: Identity;
  readonly service?: string;
  readonly keyName?: string;
}

/** A key with no user is known by its name, which its successor can have, or else by its hash. */
export function keyNameOf({ identity, keyName, keyId }: Caller): string | undefined {
  if (identity.user !== undefined) return undefined;
  return keyName === undefined ? `hash ${keyId}` : `name ${keyName}`;
}

export function traceOf(caller: Caller): CallerTrace {
  return { identity: caller.identity, service: caller.service, keyName: keyNameOf(caller) };
}

/** Finds the callers that one config admits under an earlier caller's names. */
export class Successors {
  readonly #config: Config;
  readonly #roster: readonly Caller[];
  readonly #byTenant = new Map<string, Map<string, Caller[]>>();

  constructor(config: Config, roster: readonly Caller[]) {
    this.#config = config;
    this.#roster = roster;
  }

  of({ identity, service, keyName }: CallerTrace): Caller[] {
    const { issuers, policies } = this.#config;
    if (identity.issuer === undefined) return this.#unexpired(identity, keyName);
    if (isProxied({ identity })) {
      const standIns = this.#unexpired({ ...identity, user: ANY });
      return standIns.map((standIn) => asUser(standIn, identity.user));
    }
    const issuer = Object.hasOwn(issuers, identity.issuer) ? issuers[identity.issuer] : undefined;
    if (issuer === undefined || tenantsOf(issuer)?.includes(identity.tenant) === false) return [];
    try {
      return [callerNamedBy(identity, service, issuer, policies)];
    } catch {
      return [];
    }
  }

  #unexpired({ issuer, tenant, user }: Identity, keyName?: string): Caller[] {
    const keys = this.#keysOf(tenant).get(JSON.stringify([issuer, user, keyName]));
    return keys?.filter(({ expiresAtMs = Infinity }) => Date.now() < expiresAtMs) ?? [];
  }

  #keysOf(tenant: string): Map<string, Caller[]> {
    const known = this.#byTenant.get(tenant);
    if (known) return known;
    const keys = new Map<string, Caller[]>();
    for (const caller of this.#roster) {
      const { identity } = caller;
      if (identity.tenant !== tenant) continue;
      const name = JSON.stringify([identity.issuer, identity.user, keyNameOf(caller)]);
      if (keys.get(name)?.push(caller) === undefined) keys.set(name, [caller]);
    }
    this.#byTenant.set(tenant, keys);
    return keys;
  }
}
