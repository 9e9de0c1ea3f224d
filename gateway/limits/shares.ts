import type { Limits } from "../../proto/config/limits.ts";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { type Cell, type Commons, type Holder, type Numbers, ONE_THREAD } from "./commons.ts";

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
  { hasOtherTenants, hasOtherUsers }: Holder["neighbours"],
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
  readonly #total: Cell;
  readonly #byTenant: Numbers;
  readonly #byPrincipal: Numbers;

  constructor(name: string, commons: Commons = ONE_THREAD) {
    this.#total = commons.cell(name);
    this.#byTenant = commons.numbers(`${name} by tenant`);
    this.#byPrincipal = commons.numbers(`${name} by principal`);
  }

  get total(): number {
    return this.#total.value;
  }

  /** Of the tenant or the principal that a queue's path ends in. */
  at([tenant = "", principal]: QueuePath): number {
    return principal === undefined
      ? this.ofTenant(tenant)
      : (this.#byPrincipal.get(principal) ?? 0);
  }

  ofTenant(tenant: string): number {
    return this.#byTenant.get(tenant) ?? 0;
  }

  allows({ identity, principal }: Holder, caps: Caps, amount: number): boolean {
    return (
      this.ofTenant(identity.tenant) + amount <= caps.tenant &&
      (this.#byPrincipal.get(principal) ?? 0) + amount <= caps.principal
    );
  }

  /** A negative amount gives back. It must be called `exclusively`. */
  add({ identity, principal }: Holder, amount: number): void {
    this.#total.value += amount;
    addTo(this.#byTenant, identity.tenant, amount);
    addTo(this.#byPrincipal, principal, amount);
  }
}

function addTo(amounts: Numbers, holder: string, amount: number): void {
  const sum = (amounts.get(holder) ?? 0) + amount;
  if (sum > 0) amounts.set(holder, sum);
  else amounts.delete(holder);
}
