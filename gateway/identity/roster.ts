import type { Config } from "../../proto/config/config.ts";
import { type Issuer, tenantsOf } from "../../proto/config/issuers.ts";
import { type KeyEntry, keyHashOf } from "../../proto/config/keys.ts";
import { lanesOf } from "../../proto/config/models.ts";
import { ANY_NEIGHBOURS, type Caller, type Neighbours, principalOf } from "./caller.ts";
import { permissionsOf } from "./policy.ts";

/** In the roster, stands for whatever name a token gives. No real name is empty. */
export const ANY = "";

type Permissions = ReturnType<typeof permissionsOf>;

function callerOfKey(entry: KeyEntry, { policy, policyNames, tools }: Permissions): Caller {
  const { tenant, user, session, role } = entry;
  const identity = { tenant, user, session, role };
  const keyId = keyHashOf(entry);
  const principal = user === undefined ? keyId : principalOf(identity);
  return {
    identity,
    principal,
    neighbours: ANY_NEIGHBOURS,
    keyId,
    keyName: entry.name,
    expiresAtMs: entry.expires === undefined ? undefined : Date.parse(entry.expires),
    isDisabled: entry.disabled,
    policy,
    policyNames,
    tools,
  };
}

/** Each key's holder, also where the key is disabled, and a stand-in for each kind of token. */
export function rosterOf(config: Config): Caller[] {
  const known = new Map<string, Permissions>();
  const permissionsUnder = (name: string): Permissions => {
    const permissions = known.get(name) ?? permissionsOf([name], config.policies);
    known.set(name, permissions);
    return permissions;
  };
  return [
    ...config.keys.map((entry) => callerOfKey(entry, permissionsUnder(entry.policy))),
    ...Object.entries(config.issuers).flatMap((entry) => [...standInsOf(...entry, config)]),
  ];
}

/** For each tenant in the roster. One that is not there can only have come by a token. */
export function neighboursIn(roster: readonly Caller[]): Map<string, Neighbours> {
  const principals = new Map<string, Set<string>>();
  for (const { identity, principal } of roster) {
    principals.set(identity.tenant, (principals.get(identity.tenant) ?? new Set()).add(principal));
  }
  const isOpen = principals.has(ANY);
  return new Map(
    Array.from(principals, ([tenant, own]) => [
      tenant,
      {
        hasOtherTenants: isOpen || principals.size > 1,
        hasOtherUsers: isOpen || own.size > 1 || own.has(ANY),
      },
    ]),
  );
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
      ...lanesOf(model),
      ...model.budgets.map(({ tenant }) => tenant),
    ]),
  );
}
