import { z } from "zod";
import { positiveInt } from "../worker/settings.ts";
import { name } from "./fields.ts";
import { DEFAULT_POLICY } from "./policies.ts";

/** Public-key algorithms only: with any other, whoever can verify a token can also make one. */
const ALGORITHMS = [
  ...["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
  ...["ES256", "ES384", "ES512", "EdDSA", "Ed25519"],
] as const;

const LOOPBACK_HOSTS = new Set(["127.0.0.1", "localhost", "[::1]"]);

/** A claim's name, or the names that lead to a nested one. */
const claim = z.union([name, z.array(name).min(1)], "expected a claim's name, or a list of names");

export function isUrl(location: string): boolean {
  return location.includes("://");
}

export function isLoopback(url: string): boolean {
  return LOOPBACK_HOSTS.has(URL.parse(url)?.hostname ?? "");
}

export function isSafeLocation(location: string): boolean {
  if (!isUrl(location)) return true;
  const protocol = URL.parse(location)?.protocol;
  return protocol === "https:" || (protocol === "http:" && isLoopback(location));
}

export const issuerSchema = z
  .strictObject({
    issuer: z.string().min(1),
    audience: z.string().min(1),
    jwks: z.string().min(1).refine(isSafeLocation, "expected a file, or an https:// URL"),
    algorithms: z.array(z.enum(ALGORITHMS)).min(1),
    refreshIntervalMs: positiveInt.min(100).default(300_000),
    tenant: name.optional(),
    tenants: z.array(name).min(1).optional(),
    claims: z
      .strictObject({
        tenant: claim.optional(),
        user: claim.default("sub"),
        session: claim.optional(),
        role: claim.default("role"),
        grant: claim.default("kvfence"),
      })
      .prefault({}),
    policy: name.default(DEFAULT_POLICY),
    users: z.record(name, name).default({}),
    services: z.record(name, name).default({}),
  })
  .refine(({ tenant, claims }) => (tenant === undefined) !== (claims.tenant === undefined), {
    error: "expected either tenant or claims.tenant",
  })
  .refine(({ tenant, tenants }) => tenant === undefined || tenants === undefined, {
    error: "tenants goes with claims.tenant",
    path: ["tenants"],
  });

export type Issuer = z.output<typeof issuerSchema>;

/** The tenants that an issuer's tokens may name, or nothing if they may name any. */
export function tenantsOf({ tenant, tenants }: Issuer): readonly string[] | undefined {
  return tenant === undefined ? tenants : [tenant];
}
