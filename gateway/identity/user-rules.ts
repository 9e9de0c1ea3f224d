import type { Caller, ToolRules } from "./caller.ts";
import { isProxied } from "./proxy.ts";

/** The tool rules of all the keys and tokens that can act for one user, and so meet in a session. */
export class UserRules {
  readonly #byUser = new Map<string, ToolRules>();
  /** Each user with each list of policies that has been added for them. */
  readonly #added = new Set<string>();

  add(holder: Caller): void {
    if (!usesLabels(holder)) return;
    const user = userOf(holder);
    const pair = JSON.stringify([user, holder.policyNames]);
    if (this.#added.has(pair)) return;
    this.#added.add(pair);
    const earlier = this.#byUser.get(user)?.policies ?? [];
    const policies = earlier.concat(holder.tools?.policies ?? []);
    this.#byUser.set(user, { policies, granted: undefined });
  }

  /** Nothing if no policy that the caller's user can act under uses labels. */
  of(caller: Caller): ToolRules | undefined {
    const shared = this.#byUser.size > 0 ? this.#byUser.get(userOf(caller)) : undefined;
    // A reload may have taken its key away since it was authenticated.
    return shared ?? (usesLabels(caller) ? caller.tools : undefined);
  }
}

function usesLabels({ tools, policy }: Caller): boolean {
  const hasRules = tools?.policies.some((each) => each.tools || each.assignsLabels) ?? false;
  return hasRules || policy.requireLabels || policy.reader.endorsed !== undefined;
}

/** An issuer's users are not known in advance, so each is taken to have all of its policies. */
function userOf(caller: Caller): string {
  const { issuer, tenant } = caller.identity;
  if (issuer === undefined) return caller.principal;
  // A proxy's policies go by tenant.
  return `issuer ${JSON.stringify([issuer, isProxied(caller) && tenant])}`;
}
