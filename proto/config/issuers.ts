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
    issuer: z.string().min(1).describe("The exact `iss`."),
    audience: z.string().min(1).describe("A value that `aud` must hold."),
    jwks: z
      .string()
      .min(1)
      .refine(isSafeLocation, "expected a file, or an https:// URL")
      .describe("The key set: a file or an `https://` URL, or `http://` on loopback."),
    algorithms: z.array(z.enum(ALGORITHMS)).min(1).describe("The signatures to accept."),
    refreshIntervalMs: positiveInt
      .min(100)
      .default(300_000)
      .describe("Time between reads of the key set."),
    tenant: name.optional().describe("The tenant of all its tokens. Give this or `claims.tenant`."),
    tenants: z
      .array(name)
      .min(1)
      .optional()
      .describe(
        "Those that `claims.tenant` may name. Required beside keys or another issuer, since a name brings replicas and budgets.",
      ),
    claims: z
      .strictObject({
        tenant: claim.optional().describe("Names the tenant."),
        user: claim.default("sub").describe("Names the user."),
        session: claim.optional().describe("Names the session."),
        role: claim
          .default("role")
          .describe("Holds roles, listed or spaced. `reader` in any case prevails."),
        grant: claim.default("kvfence").describe("Holds further restrictions."),
      })
      .prefault({})
      .describe("Claims' names. A list leads to a nested claim."),
    policy: name.default(DEFAULT_POLICY).describe("Its users' policy."),
    users: z.record(name, name).default({}).describe("Exceptions, as `user: policy`."),
    services: z
      .record(name, name)
      .default({})
      .describe("Who may act for users, as `service: policy`. `*` is any other."),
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
