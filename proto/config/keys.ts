import { z } from "zod";
import { sha256Hex } from "../support/bearer-token.ts";
import { credential, name } from "./fields.ts";
import { formatPath, type KeyPath, type Mistake } from "./mistake.ts";
import { DEFAULT_POLICY } from "./policies.ts";

const EXPIRY_FORMS =
  "expected a date, as in 2027-06-30, or a time, as in 2027-06-30T18:00:00+02:00";

/** A bare date is its first moment in UTC. */
export const expirySchema = z.union([z.iso.date(), z.iso.datetime({ offset: true })], EXPIRY_FORMS);

export const keySchema = z
  .strictObject({
    /** For logs, usage and budgets. */
    name: name.optional(),
    key: credential.optional(),
    sha256: z
      .string()
      .regex(/^[0-9a-f]{64}$/i, "expected 64 hexadecimal digits")
      .toLowerCase()
      .optional(),
    tenant: name,
    user: name.optional(),
    session: name.optional(),
    role: name.optional(),
    policy: name.default(DEFAULT_POLICY),
    expires: expirySchema.optional(),
    disabled: z.boolean().optional(),
  })
  .refine(({ key, sha256 }) => (key === undefined) !== (sha256 === undefined), {
    error: "expected either key or sha256",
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

export function keyHashOf({ key, sha256 }: KeyEntry): string {
  return sha256 ?? sha256Hex(key ?? "");
}

/** `root` leads to the list in its file. */
export function* checkKeys(
  keys: readonly KeyEntry[],
  root: KeyPath,
  { policyNames, adminKey, otherKeys }: KeyRules,
): Generator<Mistake> {
  const holders = new Map(otherKeys.map((entry) => [keyHashOf(entry), "one in the config"]));
  if (adminKey !== undefined) holders.set(sha256Hex(adminKey), "admin.key");
  const names = new Set(otherKeys.map(fullNameOf));

  for (const [index, entry] of keys.entries()) {
    const path = [...root, index];
    if (entry.policy !== DEFAULT_POLICY && policyNames?.includes(entry.policy) === false) {
      yield { path: [...path, "policy"], message: "no policy has this name" };
    }
    const holder = holders.get(keyHashOf(entry));
    if (holder !== undefined) yield { path, message: `the same key as ${holder}` };
    holders.set(keyHashOf(entry), formatPath(path));

    // A revoked key gives up its name, so that its successor can have it.
    if (entry.name === undefined || entry.disabled) continue;
    if (names.has(fullNameOf(entry))) {
      yield { path: [...path, "name"], message: "another key of this tenant has this name" };
    }
    names.add(fullNameOf(entry));
  }
}

function fullNameOf({ tenant, name, disabled }: KeyEntry): string {
  return disabled ? "" : JSON.stringify([tenant, name]);
}
