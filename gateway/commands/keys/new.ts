import { randomBytes } from "node:crypto";
import { name } from "../../../proto/config/fields.ts";
import { expirySchema, keySchema } from "../../../proto/config/keys.ts";
import { escapeVariables } from "../../../proto/config/variables.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import { editKeysFile, type FileFlags, type KeysTarget, targetOf } from "./keys-editor.ts";
import { withEntryAdded } from "./keys-text.ts";

export interface NewKeyFlags extends FileFlags {
  readonly name?: string;
  readonly tenant: string;
  readonly user?: string;
  readonly session?: string;
  readonly role?: string;
  readonly policy?: string;
  readonly expires?: string;
  /** The tenants that it may name. */
  readonly proxy?: readonly string[];
}

export function newKey(): string {
  return `kvf_${randomBytes(24).toString("base64url")}`;
}

/** `kvfence keys new`. Only the key's hash is written down, so it can be kept in version control. */
export async function runKeysNew({ json, config, file, ...flags }: NewKeyFlags): Promise<void> {
  const { proxy: tenants, ...fields } = flags;
  checkFields(fields);
  const key = newKey();
  // Under the default scope, a key that names no user would get no private reuse.
  const user = fields.user ?? `user-${randomBytes(6).toString("hex")}`;
  const sha256 = sha256Hex(key);
  const entry = tenants ? proxyEntry(sha256, fields, tenants) : { sha256, ...fields, user };
  const written = Object.entries(entry).map(([field, value]) => [
    field,
    typeof value === "string" ? escapeVariables(value) : value,
  ]);

  const target = targetOf({ config, file });
  if (target.path !== undefined) await addEntry(target, Object.fromEntries(written));
  if (file !== undefined && fields.policy !== undefined) {
    console.error("With --file the policy is not checked. The key works only where it exists.");
  }
  if (json) {
    console.log(JSON.stringify({ schemaVersion: 1, key, ...entry }));
    return;
  }
  const line = written.map(([field, value]) => `${field}: ${JSON.stringify(value)}`).join(", ");
  console.log(
    `Give the caller this key. It is not stored, and cannot be shown again:\n\n  ${key}\n`,
  );
  console.log(
    target.path === undefined
      ? `Add this line under \`keys:\` in the config:\n\n  - { ${line} }`
      : `It is added to ${target.path}.`,
  );
}

function proxyEntry(
  sha256: string,
  { tenant: _default, ...fields }: NewKeyFlags,
  tenants: readonly string[],
): object {
  const proxy = { tenantHeader: "x-team", userHeader: "x-user", tenants };
  const entry = { sha256, ...fields, proxy };
  const [issue] = keySchema.safeParse(entry).error?.issues ?? [];
  if (issue) throw new InputError(`--proxy: ${issue.message}`);
  return entry;
}

async function addEntry(target: KeysTarget, fields: Record<string, unknown>): Promise<void> {
  const isJson = target.path?.endsWith(".json") ?? false;
  await editKeysFile(target, (text, { list, keys }, reread) => {
    const edited = withEntryAdded(text, list, fields, isJson);
    const after = reread(edited);
    if (after.keys.length > keys.length) return edited;
    throw new InputError(after.mistakes.join("\n"));
  });
}

function checkFields({ expires, ...names }: NewKeyFlags): void {
  for (const [flag, value] of Object.entries(names)) {
    if (!name.safeParse(value).success) throw new InputError(`--${flag} takes 1 to 256 characters`);
  }
  if (expires === undefined) return;
  const [issue] = expirySchema.safeParse(expires).error?.issues ?? [];
  if (issue) throw new InputError(`--expires: ${issue.message}`);
  if (Date.parse(expires) <= Date.now()) throw new InputError("--expires: that has already passed");
}
