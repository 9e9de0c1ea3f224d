import type { JWTPayload } from "jose";
import type { Identity } from "../../kvcache/domain.ts";
import { name } from "../../proto/config/fields.ts";
import type { Issuer } from "../../proto/config/issuers.ts";
import { type Policy, READER_ROLE } from "../../proto/config/policies.ts";
import { isJsonObject } from "../../proto/support/json.ts";
import { GatewayError } from "../core/errors.ts";
import { ANY_NEIGHBOURS, type Caller, namesReader, principalOf } from "./caller.ts";
import { type Grant, grantSchema, permissionsOf } from "./policy.ts";

type ClaimPath = string | readonly string[];

export function badToken(rule: string, problem: string): GatewayError {
  return new GatewayError("invalid_token", `The token ${problem}.`, { rule });
}

/** Who a verified token speaks for, and what it may do. */
export function callerOfToken(
  payload: JWTPayload,
  issuerName: string,
  issuer: Issuer,
  policies: Readonly<Record<string, Policy>>,
): Caller {
  const { claims } = issuer;
  const tenant = issuer.tenant ?? requiredName(payload, claims.tenant ?? []);
  if (issuer.tenants?.includes(tenant) === false) {
    throw badToken("tenant", "names a tenant that its issuer may not speak for");
  }
  const user = requiredName(payload, claims.user);
  const session = claims.session && optionalName(payload, claims.session);
  const identity = {
    issuer: issuerName,
    tenant,
    user,
    session,
    role: roleIn(payload, claims.role),
  };

  const service = serviceIn(payload);
  const grant = grantSchema.safeParse(valueAt(payload, claims.grant) ?? {}).data;
  if (grant === undefined) {
    const known = Object.keys(grantSchema.shape).join(", ");
    throw badToken("grant", `has a malformed grant, or one other than ${known}`);
  }
  return callerNamedBy(identity, service, issuer, policies, grant);
}

/** Throws if the issuer does not admit the service. */
export function callerNamedBy(
  identity: Identity,
  service: string | undefined,
  issuer: Issuer,
  policies: Readonly<Record<string, Policy>>,
  grant?: Grant,
): Caller {
  const policyNames = [entryOf(issuer.users, identity.user ?? "") ?? issuer.policy];
  if (service !== undefined) policyNames.push(servicePolicyOf(issuer, service));
  const principal = principalOf(identity);
  return {
    identity,
    principal,
    neighbours: ANY_NEIGHBOURS,
    keyId: principal,
    service,
    ...permissionsOf(policyNames, policies, grant),
  };
}

/** Under RFC 8693 only the outermost actor counts. Those nested in it are history. */
function serviceIn(payload: JWTPayload): string | undefined {
  if (payload.act === undefined || payload.act === null) return undefined;
  const subject = requiredName(payload, ["act", "sub"]);
  const origin = optionalName(payload, ["act", "iss"]) ?? payload.iss;
  return origin === payload.iss ? subject : `${origin} ${subject}`;
}

function servicePolicyOf({ services }: Issuer, service: string): string {
  const policyName = entryOf(services, service) ?? entryOf(services, "*");
  if (policyName !== undefined) return policyName;
  throw badToken("service", "names an acting service that is not among its issuer's services");
}

function roleIn(payload: JWTPayload, path: ClaimPath): string | undefined {
  const listed = [valueAt(payload, path) ?? []].flat();
  if (!listed.every((role) => typeof role === "string")) throw badClaim(path);
  const roles = listed.flatMap((role) => role.match(/[^\s,]+/g) ?? []);
  if (roles.some(namesReader)) return READER_ROLE;
  return roles.sort().join(" ") || undefined;
}

function requiredName(payload: JWTPayload, path: ClaimPath): string {
  const value = optionalName(payload, path);
  if (value === undefined) throw badClaim(path);
  return value;
}

function optionalName(payload: JWTPayload, path: ClaimPath): string | undefined {
  const value = valueAt(payload, path) ?? undefined;
  const parsed = name.optional().safeParse(Number.isSafeInteger(value) ? String(value) : value);
  if (!parsed.success) throw badClaim(path);
  return parsed.data;
}

function badClaim(path: ClaimPath): GatewayError {
  return badToken("claims", `needs a name of 1 to 256 characters in "${[path].flat().join(".")}"`);
}

function valueAt(payload: JWTPayload, path: ClaimPath): unknown {
  let value: unknown = payload;
  for (const step of [path].flat()) {
    if (value === undefined || value === null) return undefined;
    // Taking this for an absent claim would drop whatever restriction it holds.
    if (!isJsonObject(value)) throw badToken("claims", `has no object around its "${step}" claim`);
    value = entryOf(value, step);
  }
  return value;
}

function entryOf<Value>(table: Readonly<Record<string, Value>>, key: string): Value | undefined {
  return Object.hasOwn(table, key) ? table[key] : undefined;
}
