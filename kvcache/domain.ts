import { randomUUID } from "node:crypto";
import { derive, deriveOften, type Field } from "./derive.ts";

declare const domainBrand: unique symbol;

/** Names the callers that may reuse each other's private cache state. */
export type DomainId = string & { readonly [domainBrand]: true };

export type Scope = "shared" | "tenant" | "user" | "session" | "request";

/** What authentication established. */
export interface Identity {
  /** The issuer or proxy that vouched for these names. Absent for a caller's own API key. */
  readonly issuer?: string;
  readonly tenant: string;
  readonly user?: string;
  readonly session?: string;
  readonly role?: string;
  /** The role of the model entry that was called. */
  readonly modelRole?: string;
}

/** What the caller said about itself. It can only make a domain smaller. */
export interface Narrowing {
  readonly session?: string;
  readonly salt?: string;
  readonly endUsers?: readonly string[];
}

/** Changes when a domain is purged, and never changes back. */
export interface Epoch {
  readonly generation: string;
  readonly revision: number;
}

/** Everything that decides a request's domain. */
export interface DomainSpec {
  readonly scope: Scope;
  readonly identity: Identity;
  /** Who acts for the user, from a token. Only the scopes that tell users apart tell these apart. */
  readonly service?: string;
  readonly narrowing: Narrowing;
  /** The padding settings, as text. Without them an unpadded key could time a padded one. */
  readonly padding?: string;
  readonly epoch?: Epoch;
}

export interface ResolvedDomain {
  /** The policy's scope, or `request` where the caller lacks a field that it needs. */
  readonly scope: Scope;
  readonly domain: DomainId;
}

export function resolveDomain(secret: string, spec: DomainSpec): ResolvedDomain {
  const scope = effectiveScope(spec);
  const { session, salt } = spec.narrowing;
  const fields = scope === "request" ? [randomUUID()] : [...partyFields(spec), session, salt];
  if (spec.epoch) fields.push(spec.epoch.generation, String(spec.epoch.revision));
  // This comes before padding's clock starts, so its speed must not show who named a salt or session.
  const deriveId = spec.padding === undefined ? deriveOften : derive;
  return { scope, domain: deriveId(secret, "domain", fields) as DomainId };
}

/** A party is a domain less the sessions and salts that its caller named. */
export function partyIdOf(secret: string, spec: DomainSpec): string {
  return derive(secret, "party", partyFields(spec));
}

/** The end users that a request names, where its scope tells them apart. */
export function endUsersOf({ scope, narrowing }: DomainSpec): string[] {
  return isPerUser(scope) ? [...new Set(narrowing.endUsers)].sort() : [];
}

export function isPerUser(scope: Scope): boolean {
  return scope !== "shared" && scope !== "tenant";
}

function effectiveScope({ scope, identity, narrowing }: DomainSpec): Scope {
  if (isPerUser(scope) && identity.user === undefined) return "request";
  if (scope === "session" && (identity.session ?? narrowing.session) === undefined) {
    return "request";
  }
  return scope;
}

/** Each field has a slot of its own, so nothing a caller supplies can stand in for its identity. */
export function partyFields(spec: DomainSpec): Field[] {
  const { scope, identity } = spec;
  const endUsers = endUsersOf(spec);
  const issuer = scope === "shared" ? undefined : identity.issuer;
  const { modelRole } = identity;
  const service = isPerUser(scope) ? spec.service : undefined;
  return [
    // Only where they are present, so that an API key's domains stay the same across releases.
    ...((issuer ?? modelRole) === undefined ? [] : ["vouched", issuer, modelRole]),
    ...(service === undefined ? [] : ["service", service]),
    scope,
    identity.role,
    spec.padding,
    scope === "shared" ? undefined : identity.tenant,
    isPerUser(scope) ? identity.user : undefined,
    scope === "session" ? identity.session : undefined,
    String(endUsers.length),
    ...endUsers,
  ];
}
