import type { DomainSpec, Epoch, Identity, Narrowing } from "../../kvcache/domain.ts";
import { type Policy, READER_ROLE } from "../../proto/config/policies.ts";
import type { ToolRules } from "../guards/labels/call-verdict.ts";

/** Two tables of tools do not merge into one, so they are kept beside it. */
export type EffectivePolicy = Omit<Policy, "tools">;

export interface Caller {
  readonly identity: Identity;
  /** Whose places and memory its requests use: its user's, or its own if it names none. */
  readonly principal: string;
  /** Whose rate it uses: the key's, or for a token its user's. */
  readonly keyId: string;
  /** The service that acts for the user, from a token's `act` claim. */
  readonly service?: string;
  /** What is left when every policy and grant that applies has had its say. */
  readonly policy: EffectivePolicy;
  readonly policyNames: readonly string[];
  /** Absent if no policy or grant limits its tools. */
  readonly tools?: ToolRules;
}

export function principalOf({ issuer, tenant, user }: Identity): string {
  return JSON.stringify([issuer, tenant, user]);
}

export function domainSpecOf(
  { identity, policy }: Caller,
  narrowing: Narrowing = {},
  epoch?: Epoch,
): DomainSpec {
  return {
    scope: policy.scope,
    identity,
    narrowing,
    padding: policy.padding && JSON.stringify(policy.padding),
    epoch,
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
