import type { Claim, Identity, Narrowing } from "../../kvcache/domain.ts";
import { type Policy, READER_ROLE } from "../../proto/config/policies.ts";

export interface Caller {
  readonly identity: Identity;
  /** Whose places and memory its requests use: its user's, or its own if it names none. */
  readonly party: string;
  /** Whose rate it uses: the key's, or for a token its user's. */
  readonly keyId: string;
  /** The service that acts for the user, from a token's `act` claim. */
  readonly service?: string;
  /** What is left when every policy and grant that applies has had its say. */
  readonly policy: Policy;
  readonly policyNames: readonly string[];
}

export function partyOf({ issuer, tenant, user }: Identity): string {
  return JSON.stringify([issuer, tenant, user]);
}

export function claimOf({ identity, policy }: Caller, narrowing: Narrowing = {}): Claim {
  return {
    scope: policy.scope,
    identity,
    narrowing,
    padding: policy.padding && JSON.stringify(policy.padding),
  };
}

/** A model entry's role stands beside the caller's own, so neither can replace the other. */
export function withModelRole(caller: Caller, modelRole: string | undefined): Caller {
  return modelRole === undefined
    ? caller
    : { ...caller, identity: { ...caller.identity, modelRole } };
}

export function isReader({ identity }: Caller): boolean {
  return identity.role === READER_ROLE || identity.modelRole === READER_ROLE;
}

export function mayUseModel({ policy }: Caller, modelName: string): boolean {
  return policy.models?.includes(modelName) ?? true;
}
