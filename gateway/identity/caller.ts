import {
  type DomainSpec,
  type Epoch,
  type Identity,
  isPerUser,
  type Narrowing,
} from "../../kvcache/domain.ts";
import type { Confine } from "../../proto/config/confine.ts";
import { type Policy, READER_ROLE } from "../../proto/config/policies.ts";
import type { QueuePath } from "../../proto/support/fair-queue.ts";

type ToolKeys =
  "tools" | "userMessages" | "patterns" | "unofferedTools" | "canaries" | "rejections";

/** Two tables of tools do not merge into one, so they are kept beside it. */
export type EffectivePolicy = Omit<Policy, ToolKeys | "approves">;

export interface ToolPolicy extends Pick<Policy, ToolKeys | "flowMode"> {
  readonly assignsLabels: boolean;
}

/** What a caller's policies and grant say about tools. */
export interface ToolRules {
  /** Each policy that says anything of tools. A call must pass them all. */
  readonly policies: readonly ToolPolicy[];
  readonly granted: readonly string[] | undefined;
  /** What the grant says of arguments, by a tool's name or a pattern. */
  readonly confined?: Readonly<Record<string, Confine>>;
}

/** Who else the config lets in, which decides how much of each limit a caller may hold. */
export interface Neighbours {
  readonly hasOtherTenants: boolean;
  /** In its own tenant. */
  readonly hasOtherUsers: boolean;
}

export const ANY_NEIGHBOURS: Neighbours = { hasOtherTenants: true, hasOtherUsers: true };

export interface Caller {
  readonly identity: Identity;
  /** Who the limits count it as: its user, or its key if that names none. */
  readonly principal: string;
  readonly neighbours: Neighbours;
  /** Whose rate it uses: the key's, or for a token or a proxy its user's. */
  readonly keyId: string;
  /** Absent for a token, and for a key that has none. */
  readonly keyName?: string;
  /** On the calendar's clock. */
  readonly expiresAtMs?: number;
  readonly isDisabled?: boolean;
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

export function queuePathOf({
  identity,
  principal,
}: Pick<Caller, "identity" | "principal">): QueuePath {
  return [identity.tenant, principal];
}

export function domainSpecOf(
  { identity, service, policy }: Caller,
  narrowing: Narrowing = {},
  epoch?: Epoch,
): DomainSpec {
  return {
    scope: policy.scope,
    identity,
    service,
    narrowing,
    padding: policy.padding && JSON.stringify(policy.padding),
    epoch,
  };
}

/** Padding is all that hides other callers' text from it. */
export function sharesUnderPadding({ policy }: Caller): boolean {
  return policy.padding !== undefined && !isPerUser(policy.scope);
}

/** A model entry's role stands beside the caller's own, so neither can replace the other. */
export function withModelRole(caller: Caller, modelRole: string | undefined): Caller {
  return modelRole === undefined
    ? caller
    : { ...caller, identity: { ...caller.identity, modelRole } };
}

export function isReader({ identity }: Caller): boolean {
  return namesReader(identity.role) || namesReader(identity.modelRole);
}

/** Wherever a role is given, it may list several, in any case. The reader's prevails, since it restricts. */
export function namesReader(role: string | undefined): boolean {
  return (
    role
      ?.toLowerCase()
      .split(/[\s,]+/)
      .includes(READER_ROLE) ?? false
  );
}

export function mayUseModel({ policy }: Caller, modelName: string): boolean {
  return policy.models?.includes(modelName) ?? true;
}
