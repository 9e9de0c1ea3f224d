// What must be assumed where a record is lost.
import type { Caller } from "../../identity/caller.ts";
import type { Keyring } from "../../identity/keyring.ts";
import { ANY } from "../../identity/roster.ts";
import type { Label } from "../labels/label.ts";
import { worstLabelOf } from "../labels/rule-lookup.ts";
import { usesStores } from "../resources/places.ts";

export type KnownCallers = Pick<Keyring, "userRules" | "everyone">;

/** A session may have seen all that its user's policies label, and through a store, all that its tenant's do. */
export function worstSessionLabel(caller: Caller, keyring: KnownCallers): Label {
  const all = [caller.tools, keyring.userRules.of(caller)];
  if (all.some(usesStores)) return worstStoreLabel(caller, keyring);
  return worstLabelOf({ policies: all.flatMap((rules) => rules?.policies ?? []) });
}

/** Any of a tenant's callers may have written, after seeing all that their policies can label. */
export function worstStoreLabel(caller: Caller, { userRules, everyone }: KnownCallers): Label {
  const { tenant } = caller.identity;
  const members = everyone.filter(({ identity }) => [tenant, ANY].includes(identity.tenant));
  const all = [caller.tools, userRules.of(caller), ...members.map(({ tools }) => tools)];
  return worstLabelOf({ policies: [...new Set(all.flatMap((rules) => rules?.policies ?? []))] });
}
