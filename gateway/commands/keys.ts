import { randomBytes } from "node:crypto";
import { name } from "../../proto/config/fields.ts";
import { escapeVariables } from "../../proto/config/variables.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";

export interface KeyFlags {
  readonly tenant: string;
  readonly user?: string;
  readonly session?: string;
  readonly role?: string;
  readonly policy?: string;
  readonly json?: boolean;
}

export function newKey(): string {
  return `kvf_${randomBytes(24).toString("base64url")}`;
}

/** `kvfence keys new`. The config gets only the key's hash, so it can be kept in version control. */
export function runKeysNew({ json, ...names }: KeyFlags): void {
  for (const [flag, value] of Object.entries(names)) {
    if (!name.safeParse(value).success) throw new InputError(`--${flag} takes 1 to 256 characters`);
  }
  const key = newKey();
  // Under the default scope, a key that names no user would get no private reuse.
  const user = names.user ?? `user-${randomBytes(6).toString("hex")}`;
  const entry = { sha256: sha256Hex(key), ...names, user };
  if (json) {
    console.log(JSON.stringify({ schemaVersion: 1, key, ...entry }));
    return;
  }
  const fields = Object.entries(entry).map(
    ([field, value]) => `${field}: ${JSON.stringify(escapeVariables(value))}`,
  );
  console.log(
    `Give the caller this key. It is not stored, and cannot be shown again:\n\n  ${key}\n`,
  );
  console.log(`Add this line under \`keys:\` in the config:\n\n  - { ${fields.join(", ")} }`);
}
