import type { DomainSpec } from "../../kvcache/domain.ts";
import { type Caller, domainSpecOf } from "../identity/caller.ts";
import type { ServerHistory } from "./server-history.ts";

/**
 * Whether a spec is in the one domain that a replica with no isolation can serve: scope `shared`
 * with nothing that splits it. That domain is padded only if all of `callers` in it are padded alike.
 */
export function needsNoIsolation(spec: DomainSpec, callers: readonly Caller[]): boolean {
  const isPlainlyShared = ({ scope, identity, narrowing }: DomainSpec): boolean =>
    scope === "shared" &&
    (identity.role ?? identity.modelRole ?? narrowing.session ?? narrowing.salt) === undefined;
  if (!isPlainlyShared(spec)) return false;
  if (spec.padding === undefined) return true;
  const others = callers.map((caller) => domainSpecOf(caller)).filter(isPlainlyShared);
  return others.every(({ padding }) => padding === spec.padding);
}

/** Whether a replica that leaks may still take this spec. It could lay open what it was sent before. */
export function mayServeUnisolated(
  spec: DomainSpec,
  callers: readonly Caller[],
  history: ServerHistory,
): boolean {
  return !history.holdsPrivateState && needsNoIsolation(spec, callers);
}

export function needsIsolation(callers: readonly Caller[]): boolean {
  return callers.some((caller) => !needsNoIsolation(domainSpecOf(caller), callers));
}
