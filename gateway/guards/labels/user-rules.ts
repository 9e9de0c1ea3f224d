import type { Caller, ToolRules } from "../../identity/caller.ts";
import type { Keyring } from "../../identity/keyring.ts";

/** The tool rules of all the keys and tokens that can act for one user, and so meet in a session. */
type RulesByUser = ReadonlyMap<string, ToolRules>;

const rulesByKeyring = new WeakMap<Pick<Keyring, "everyone">, RulesByUser>();

/** Nothing if no policy that the caller's user can act under uses labels. */
export function userRulesOf(
  caller: Caller,
  keyring: Pick<Keyring, "everyone">,
): ToolRules | undefined {
  let byUser = rulesByKeyring.get(keyring);
  if (byUser === undefined) {
    byUser = rulesByUserOf(keyring.everyone);
    rulesByKeyring.set(keyring, byUser);
  }
  const shared = byUser.size > 0 ? byUser.get(userOf(caller)) : undefined;
  // A reload may have taken its key away since it was authenticated.
  return shared ?? (usesLabels(caller) ? caller.tools : undefined);
}

function rulesByUserOf(everyone: readonly Caller[]): RulesByUser {
  const holders = new Map<string, Map<string, Caller>>();
  for (const holder of everyone.filter(usesLabels)) {
    const byPolicies = holders.get(userOf(holder)) ?? new Map<string, Caller>();
    holders.set(userOf(holder), byPolicies.set(JSON.stringify(holder.policyNames), holder));
  }
  return new Map(
    Array.from(holders, ([user, byPolicies]) => {
      const policies = [...byPolicies.values()].flatMap(({ tools }) => tools?.policies ?? []);
      return [user, { policies, granted: undefined }];
    }),
  );
}

function usesLabels({ tools, policy }: Caller): boolean {
  const hasRules = tools?.policies.some((each) => each.tools || each.assignsLabels) ?? false;
  return hasRules || policy.requireLabels || policy.reader.endorsed !== undefined;
}

/** An issuer's users are not known in advance, so each is taken to have all of its policies. */
function userOf({ identity: { issuer }, principal }: Caller): string {
  return issuer === undefined ? principal : `issuer ${issuer}`;
}
