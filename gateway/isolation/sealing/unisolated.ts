import type { Claim } from "../../../kvcache/domain.ts";
import { type Caller, claimOf } from "../../identity/caller.ts";

/**
 * Whether a claim is in the one domain that a replica with no isolation can serve: scope `shared`
 * with nothing that splits it. That domain is padded only if all of `callers` in it are padded alike.
 */
export function needsNoIsolation(claim: Claim, callers: readonly Caller[]): boolean {
  const isPlainlyShared = ({ scope, identity, narrowing }: Claim): boolean =>
    scope === "shared" &&
    (identity.role ?? identity.modelRole ?? narrowing.session ?? narrowing.salt) === undefined;
  if (!isPlainlyShared(claim)) return false;
  if (claim.padding === undefined) return true;
  const others = callers.map((caller) => claimOf(caller)).filter(isPlainlyShared);
  return others.every(({ padding }) => padding === claim.padding);
}
