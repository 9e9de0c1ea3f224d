import type { Limits } from "../../proto/config/limits.ts";
import type { Caller } from "../identity/caller.ts";

/** The most of one resource that a caller's tenant, and the caller itself, may hold. */
export interface Caps {
  readonly tenant: number;
  readonly principal: number;
}

/**
 * One rule for every resource. A tenant that has neighbours gets its share of `capacity`, and one of
 * several users gets half of that. No user gets more than `principalMost`, even in a tenant that is alone.
 */
export function capsOf(
  { hasOtherTenants, hasOtherUsers }: Caller["neighbours"],
  { tenantShare }: Pick<Limits, "tenantShare">,
  capacity: number,
  principalMost = capacity,
): Caps {
  if (!hasOtherTenants || tenantShare === 1) return { tenant: capacity, principal: principalMost };
  const tenant = Math.ceil(capacity * tenantShare);
  return {
    tenant,
    principal: Math.min(principalMost, hasOtherUsers ? Math.ceil(tenant / 2) : tenant),
  };
}

/** How much of one resource each tenant and each principal holds. */
export class Holdings {
  total = 0;
  readonly #byTenant = new Map<string, number>();
  readonly #byPrincipal = new Map<string, number>();

  ofTenant(tenant: string): number {
    return this.#byTenant.get(tenant) ?? 0;
  }

  allows({ identity, principal }: Caller, caps: Caps, amount: number): boolean {
    return (
      this.ofTenant(identity.tenant) + amount <= caps.tenant &&
      (this.#byPrincipal.get(principal) ?? 0) + amount <= caps.principal
    );
  }

  /** A negative amount gives back. */
  add({ identity, principal }: Caller, amount: number): void {
    this.total += amount;
    addTo(this.#byTenant, identity.tenant, amount);
    addTo(this.#byPrincipal, principal, amount);
  }
}

function addTo(amounts: Map<string, number>, holder: string, amount: number): void {
  const sum = (amounts.get(holder) ?? 0) + amount;
  if (sum > 0) amounts.set(holder, sum);
  else amounts.delete(holder);
}
