import { z } from "zod";
import { sha256Hex } from "../support/bearer-token.ts";
import { credential, MIN_KEY_LENGTH, name, TOO_SHORT } from "./fields.ts";
import { formatPath, type KeyPath, type Mistake } from "./mistake.ts";
import { DEFAULT_POLICY } from "./policies.ts";

const EXPIRY_FORMS =
  "expected a date, as in 2027-06-30, or a time, as in 2027-06-30T18:00:00+02:00";

/** A bare date is its first moment in UTC. */
export const expirySchema = z.union([z.iso.date(), z.iso.datetime({ offset: true })], EXPIRY_FORMS);

/** YAML joins a line that is indented too far to the value above it, unless a space follows its colon. */
const FOLDED_FIELD = /(?:^|\s)(?:disabled?\s*[:=]|disabled\s+true|expires:\d)/i;
const fieldText = name.refine(
  (text) => !FOLDED_FIELD.test(text),
  "another field has run into this value; check its indent, and the space after its colon",
);

/** A proxy vouches for names as an issuer does, and is known by this and its key's name. */
export const PROXY_ISSUER_PREFIX = "proxy:";

/** These hold a credential, or else Node hides a repeat of them. */
const UNFIT_HEADER =
  /^(?:(?:x-)?api-key|(?:proxy-)?authorization|cookie|age|content-(?:length|type)|etag|expires|from|host|if-(?:un)?modified-since|last-modified|location|max-forwards|referer|retry-after|server|user-agent)$/;

const headerName = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]*$/, "expected a header's name")
  .toLowerCase()
  .refine((header) => !UNFIT_HEADER.test(header), "this header has another use");

const proxySchema = z
  .strictObject({
    tenantHeader: headerName.describe("Names the tenant."),
    userHeader: headerName.describe("Names the user."),
    tenants: z
      .array(fieldText.regex(/^[^,]*$/, "a comma would read as a repeated header"))
      .min(1)
      .describe("Those that it may name."),
    policies: z.record(name, name).optional().describe("Exceptions, as `tenant: policy`."),
  })
  .refine(({ tenantHeader, userHeader }) => tenantHeader !== userHeader, {
    error: "expected another header than tenantHeader",
    path: ["userHeader"],
  })
  .refine(
    ({ tenants, policies = {} }) => Object.keys(policies).every((each) => tenants.includes(each)),
    {
      error: "one of these tenants is not in tenants",
      path: ["policies"],
    },
  );

export type ProxyRules = z.output<typeof proxySchema>;

export const keySchema = z
  .strictObject({
    name: fieldText
      .optional()
      .describe("For logs, usage and budgets. Unique among a tenant's enabled keys."),
    key: credential
      .optional()
      .describe("The key, of at least 16 characters. Give this or `sha256`."),
    sha256: z
      .string()
      .regex(/^[0-9a-f]{64}$/i, "expected 64 hexadecimal digits")
      .toLowerCase()
      .optional()
      .describe("The key's hash, in hex."),
    tenant: fieldText.optional().describe("The customer or team. Give this or `proxy`."),
    proxy: proxySchema
      .optional()
      .describe("Lets a gateway in front name each caller. Keys with one `name` are one proxy."),
    user: fieldText.optional().describe("Needed by scopes `user` and `session`."),
    session: fieldText.optional().describe("Binds the key to one session."),
    role: fieldText
      .optional()
      .describe("Roles never share private state. Only `reader` has rules."),
    policy: fieldText.default(DEFAULT_POLICY).describe("An entry of `policies`."),
    expires: expirySchema
      .optional()
      .describe("An ISO time with an offset, or a date, meaning its start in UTC."),
    disabled: z.boolean().optional().describe("Revokes the key."),
  })
  .refine(({ key, sha256 }) => (key === undefined) !== (sha256 === undefined), {
    error: "expected either key or sha256",
  })
  .refine(({ tenant, proxy }) => (tenant ?? proxy) !== undefined, {
    error: "this key is required",
    path: ["tenant"],
  })
  .refine((entry) => !entry.proxy || (entry.tenant ?? entry.user ?? entry.session) === undefined, {
    error: "a proxy names its callers, so its key has no tenant, user or session",
    path: ["proxy"],
  })
  .refine((entry) => !entry.proxy || entry.name !== undefined, {
    error: "a proxy's key needs a name, by which its callers are told from others",
    path: ["name"],
  })
  .refine(({ key, disabled }) => disabled || key === undefined || key.length >= MIN_KEY_LENGTH, {
    error: `${TOO_SHORT}; \`kvfence keys new\` makes one`,
    path: ["key"],
  });

export type KeyEntry = z.output<typeof keySchema>;

/** What keys must fit. */
export interface KeyRules {
  /** Undefined where there is no config to say. */
  readonly policyNames: readonly string[] | undefined;
  readonly adminKey: string | undefined;
  /** Those in the config itself, when the keys file is checked. */
  readonly otherKeys: readonly KeyEntry[];
}

export const NO_RULES: KeyRules = { policyNames: undefined, adminKey: undefined, otherKeys: [] };

export function keyHashOf({ key, sha256 }: KeyEntry): string {
  return sha256 ?? sha256Hex(key ?? "");
}

export function tenantsOfKey({
  tenant,
  proxy,
}: Pick<KeyEntry, "tenant" | "proxy">): readonly string[] {
  return tenant === undefined ? (proxy?.tenants ?? []) : [tenant];
}

export function policyNameFor({ policy, proxy }: KeyEntry, tenant: string): string {
  const exceptions = proxy?.policies ?? {};
  return (Object.hasOwn(exceptions, tenant) && exceptions[tenant]) || policy;
}

export function policyNamesOf({ policy, proxy }: KeyEntry): string[] {
  return [policy, ...Object.values(proxy?.policies ?? {})];
}

/** `root` leads to the list in its file. Each entry has one mistake at most, and gaps are skipped. */
export function* checkKeys(
  keys: readonly (KeyEntry | undefined)[],
  root: KeyPath,
  { policyNames, adminKey, otherKeys }: KeyRules,
): Generator<Mistake> {
  const holders = new Map<string, string | number>();
  for (const entry of otherKeys) holders.set(keyHashOf(entry), "one in the config");
  if (adminKey !== undefined) holders.set(sha256Hex(adminKey), "admin.key");
  const names = new Set(otherKeys.map(fullNameOf));
  const isUnknown = (policy: string): boolean =>
    policy !== DEFAULT_POLICY && policyNames?.includes(policy) === false;

  for (const [index, entry] of keys.entries()) {
    if (entry === undefined) continue;
    const [hash, fullName] = [keyHashOf(entry), fullNameOf(entry)];
    const holder = holders.get(hash);
    if (policyNamesOf(entry).some(isUnknown)) {
      const field = isUnknown(entry.policy) ? ["policy"] : ["proxy", "policies"];
      yield { path: [...root, index, ...field], message: "no policy has this name" };
    } else if (holder !== undefined) {
      const other = typeof holder === "number" ? formatPath([...root, holder]) : holder;
      yield { path: [...root, index], message: `the same key as ${other}` };
    } else if (fullName !== undefined && names.has(fullName)) {
      yield { path: [...root, index, "name"], message: "another key of this tenant has this name" };
    } else {
      holders.set(hash, index);
      names.add(fullName);
    }
  }
}

/** A revoked key gives up its name to its successor. A proxy's keys share one, so that two can overlap. */
function fullNameOf({ tenant, name, disabled }: KeyEntry): string | undefined {
  if (disabled || name === undefined || tenant === undefined) return undefined;
  return `${tenant.length} ${tenant}${name}`;
}
