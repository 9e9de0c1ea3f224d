import { randomUUID } from "node:crypto";
import { derive, type Field } from "./derive.ts";

declare const domainBrand: unique symbol;

/** Names the callers that may reuse each other's private cache state. */
export type DomainId = string & { readonly [domainBrand]: true };

export type Scope = "shared" | "tenant" | "user" | "session" | "request";

/** What authentication established. */
export interface Identity {
  readonly tenant: string;
  readonly user?: string;
  readonly session?: string;
  readonly role?: string;
}

/** What the caller said about itself. It can only make a domain smaller. */
export interface Narrowing {
  readonly session?: string;
  readonly salt?: string;
  readonly endUsers?: readonly string[];
}

/** Everything that decides a request's domain. */
export interface Claim {
  readonly scope: Scope;
  readonly identity: Identity;
  readonly narrowing: Narrowing;
  /** The padding settings, as text. Without them an unpadded key could time a padded one. */
  readonly padding?: string;
}

export interface Placement {
  /** The policy's scope, or `request` where the caller lacks a field that it needs. */
  readonly scope: Scope;
  readonly domain: DomainId;
}

export function placeInDomain(secret: string, claim: Claim): Placement {
  const scope = effectiveScope(claim);
  const { session, salt } = claim.narrowing;
  const fields = scope === "request" ? [randomUUID()] : [...partyFields(claim), session, salt];
  return { scope, domain: derive(secret, "domain", fields) as DomainId };
}

/** A party is a domain less the sessions and salts that its caller named. */
export function partyIdOf(secret: string, claim: Claim): string {
  return derive(secret, "party", partyFields(claim));
}

/** The end users that a request names, where its scope tells them apart. */
export function endUsersOf({ scope, narrowing }: Claim): string[] {
  return isPerUser(scope) ? [...new Set(narrowing.endUsers)].sort() : [];
}

export function isPerUser(scope: Scope): boolean {
  return scope !== "shared" && scope !== "tenant";
}

function effectiveScope({ scope, identity, narrowing }: Claim): Scope {
  if (isPerUser(scope) && identity.user === undefined) return "request";
  if (scope === "session" && (identity.session ?? narrowing.session) === undefined) {
    return "request";
  }
  return scope;
}

/** Each field has a slot of its own, so nothing a caller supplies can stand in for its identity. */
function partyFields(claim: Claim): Field[] {
  const { scope, identity } = claim;
  const endUsers = endUsersOf(claim);
  return [
    scope,
    identity.role,
    claim.padding,
    scope === "shared" ? undefined : identity.tenant,
    isPerUser(scope) ? identity.user : undefined,
    scope === "session" ? identity.session : undefined,
    String(endUsers.length),
    ...endUsers,
  ];
}
