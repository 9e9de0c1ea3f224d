import { isUtf8 } from "node:buffer";
import { name } from "../../proto/config/fields.ts";
import { PROXY_ISSUER_PREFIX, type ProxyRules } from "../../proto/config/keys.ts";
import { GatewayError } from "../core/errors.ts";
import type { RequestHeaders } from "../core/headers.ts";
import { type Caller, principalOf } from "./caller.ts";

/** A gateway in front, whose key lets it name the caller of each request. */
export interface TrustedProxy extends Pick<ProxyRules, "tenantHeader" | "userHeader"> {
  /** By tenant. Each lacks only a user's name, so nothing is kept for any user. */
  readonly standIns: ReadonlyMap<string, Caller>;
}

export function isProxied({ identity }: Pick<Caller, "identity">): boolean {
  return identity.issuer?.startsWith(PROXY_ISSUER_PREFIX) ?? false;
}

export function callerBehind(proxy: TrustedProxy, headers: RequestHeaders): Caller {
  const standIn = proxy.standIns.get(nameIn(headers, proxy.tenantHeader, "tenant"));
  if (standIn === undefined) {
    const message = `The tenant in ${proxy.tenantHeader} is not among this key's proxy.tenants.`;
    throw new GatewayError("caller_refused", message, { rule: "unlisted_tenant" });
  }
  return asUser(standIn, nameIn(headers, proxy.userHeader, "user"));
}

/** As with a token, the user takes the key's place in rates, shares and sessions. */
export function asUser(standIn: Caller, user: string | undefined): Caller {
  const identity = { ...standIn.identity, user };
  const principal = principalOf(identity);
  return { ...standIn, identity, principal, keyId: principal };
}

/**
 * Any hop may join a repeated header with commas, so a comma counts as a repeat. Only UTF-8 is read,
 * since with a second encoding two users' names could come out the same.
 */
function nameIn(headers: RequestHeaders, header: string, rule: "tenant" | "user"): string {
  const bytes = Buffer.from(headers[header]?.toString() ?? "", "latin1");
  const text = bytes.toString();
  if (isUtf8(bytes) && !text.includes(",") && name.safeParse(text).success) return text;
  throw new GatewayError(
    "caller_refused",
    `A proxy must name the ${rule} in one ${header} header: 1 to 256 characters of UTF-8, with no comma.`,
    { rule },
  );
}
