import type { Config } from "../../proto/config/config.ts";
import { keyHashOf } from "../../proto/config/cross-checks.ts";
import { type Issuer, tenantsOf } from "../../proto/config/issuers.ts";
import type { KeyEntry } from "../../proto/config/schema.ts";
import { type Caller, principalOf } from "./caller.ts";
import { permissionsOf } from "./policy.ts";

/** In the roster, stands for whatever name a token gives. No real name is empty. */
export const ANY = "";

export function callerOfKey(entry: KeyEntry, { policies }: Config): Caller {
  const { tenant, user, session, role } = entry;
  const identity = { tenant, user, session, role };
  const keyId = keyHashOf(entry);
  const principal = user === undefined ? keyId : principalOf(identity);
  return { identity, principal, keyId, ...permissionsOf([entry.policy], policies) };
}

/** Everyone who can call: each key's holder, and a stand-in for each kind of token. */
export function rosterOf(config: Config): Caller[] {
  return [
    ...config.keys.map((entry) => callerOfKey(entry, config)),
    ...Object.entries(config.issuers).flatMap((entry) => [...standInsOf(...entry, config)]),
  ];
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
      ...("budgets" in model ? model.budgets.map(({ tenant }) => tenant) : []),
    ]),
  );
}
