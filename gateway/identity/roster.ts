import type { Config } from "../../proto/config/config.ts";
import { type Issuer, tenantsOf } from "../../proto/config/issuers.ts";
import {
  type KeyEntry,
  keyHashOf,
  PROXY_ISSUER_PREFIX,
  policyNameFor,
  tenantsOfKey,
} from "../../proto/config/keys.ts";
import { nextTurn } from "../core/next-turn.ts";
import { ANY_NEIGHBOURS, type Caller, type Neighbours, principalOf } from "./caller.ts";
import { permissionsOf } from "./policy.ts";
import type { TrustedProxy } from "./proxy.ts";
import { UserRules } from "./user-rules.ts";

/** In the roster, stands for whatever name a token or a proxy gives. No real name is empty. */
export const ANY = "";

type Permissions = ReturnType<typeof permissionsOf>;

/** Adding this many takes a few milliseconds. */
export const KEYS_PER_TURN = 2000;

/** A tenant's callers share one, which fills in as the roster grows. */
interface Tenancy extends Neighbours {
  hasOtherTenants: boolean;
  hasOtherUsers: boolean;
  firstPrincipal?: string;
}

/** Each key's holder, and a stand-in for each kind of token and for each tenant of a proxy. */
export class Roster {
  /** With the holders of disabled keys, whose state may still be cached. */
  readonly everyone: Caller[] = [];
  readonly admitted: Caller[] = [];
  /** By the key's hash, so that a lookup's timing says nothing about any key. */
  readonly holders = new Map<string, Caller>();
  /** A proxy's entry in `holders` says only whether its key works, and is never a request's caller. */
  readonly proxies = new Map<Caller, TrustedProxy>();
  readonly userRules = new UserRules();
  readonly #config: Config;
  readonly #permissions = new Map<string, Permissions>();
  readonly #tenancies = new Map<string, Tenancy>();

  private constructor(config: Config) {
    this.#config = config;
  }

  static of(config: Config): Roster {
    const roster = new Roster(config);
    for (const entry of config.keys) roster.#addKey(entry);
    return roster.#finish();
  }

  /** The same, with pauses in which requests are served. */
  static async inTurns(config: Config): Promise<Roster> {
    const roster = new Roster(config);
    for (const [index, entry] of config.keys.entries()) {
      if (index > 0 && index % KEYS_PER_TURN === 0) await nextTurn();
      roster.#addKey(entry);
    }
    return roster.#finish();
  }

  /** A tenant that is not in the roster can only have come by a token. */
  neighboursOf(tenant: string): Neighbours {
    return this.#tenancies.get(tenant) ?? ANY_NEIGHBOURS;
  }

  #addKey(entry: KeyEntry): void {
    const keyId = keyHashOf(entry);
    const holder = this.#callerOf(entry, keyId, entry.tenant ?? ANY);
    if (!this.holders.get(keyId)?.isDisabled) this.holders.set(keyId, holder);
    if (entry.proxy === undefined) {
      this.#enrol(holder);
      return;
    }
    const standIns = new Map(
      tenantsOfKey(entry).map((tenant) => [tenant, this.#callerOf(entry, ANY, tenant)]),
    );
    for (const standIn of standIns.values()) this.#enrol(standIn);
    this.proxies.set(holder, { ...entry.proxy, standIns });
  }

  #callerOf(entry: KeyEntry, keyId: string, tenant: string): Caller {
    const { user, session, role, proxy } = entry;
    const identity = proxy
      ? { issuer: PROXY_ISSUER_PREFIX + entry.name, tenant, user: ANY, role }
      : { tenant, user, session, role };
    const principal = user === undefined ? keyId : principalOf(identity);
    const { policy, policyNames, tools } = this.#permissionsUnder(policyNameFor(entry, tenant));
    const hasNoTenancy = entry.disabled || tenant === ANY;
    return {
      identity,
      principal,
      neighbours: hasNoTenancy ? ANY_NEIGHBOURS : this.#join(tenant, principal),
      keyId,
      keyName: entry.name,
      expiresAtMs: entry.expires === undefined ? undefined : Date.parse(entry.expires),
      isDisabled: entry.disabled,
      policy,
      policyNames,
      tools,
    };
  }

  #enrol(caller: Caller): void {
    this.everyone.push(caller);
    this.userRules.add(caller);
    if (!caller.isDisabled) this.admitted.push(caller);
  }

  #permissionsUnder(name: string): Permissions {
    const permissions = this.#permissions.get(name) ?? permissionsOf([name], this.#config.policies);
    this.#permissions.set(name, permissions);
    return permissions;
  }

  #join(tenant: string, principal: string): Tenancy {
    const tenancy = this.#tenancies.get(tenant) ?? { hasOtherTenants: true, hasOtherUsers: false };
    this.#tenancies.set(tenant, tenancy);
    tenancy.firstPrincipal ??= principal;
    tenancy.hasOtherUsers ||= principal === ANY || principal !== tenancy.firstPrincipal;
    return tenancy;
  }

  #finish(): this {
    for (const [name, issuer] of Object.entries(this.#config.issuers)) {
      for (const standIn of standInsOf(name, issuer, this.#config)) {
        this.#join(standIn.identity.tenant, ANY);
        this.#enrol(standIn);
      }
    }
    const isOpen = this.#tenancies.has(ANY);
    for (const tenancy of this.#tenancies.values()) {
      tenancy.hasOtherTenants = isOpen || this.#tenancies.size > 1;
      tenancy.hasOtherUsers ||= isOpen;
    }
    return this;
  }
}

function* standInsOf(name: string, issuer: Issuer, config: Config): Generator<Caller> {
  const session = issuer.claims.session && ANY;
  const servicePolicies = [...new Set(Object.values(issuer.services))];
  const users = new Map([[ANY, issuer.policy], ...Object.entries(issuer.users)]);

  for (const tenant of tenantsOf(issuer) ?? [ANY, ...tenantsNamedByModels(config)]) {
    for (const [user, own] of users) {
      const identity = { issuer: name, tenant, user, session };
      for (const policyNames of [[own], ...servicePolicies.map((service) => [own, service])]) {
        yield {
          identity,
          principal: ANY,
          neighbours: ANY_NEIGHBOURS,
          keyId: ANY,
          ...permissionsOf(policyNames, config.policies),
        };
      }
    }
  }
}

function tenantsNamedByModels({ models }: Config): Set<string> {
  return new Set(
    Object.values(models).flatMap((model) => [
      ...("urls" in model ? model.urls.flatMap(({ pool }) => pool ?? []) : []),
      ...model.lanes,
      ...model.budgets.map(({ tenant }) => tenant),
    ]),
  );
}
