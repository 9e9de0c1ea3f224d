import { type KeyEntry, keyHashOf, tenantsOfKey } from "../../../proto/config/keys.ts";
import { readKeysFile, withDisabled } from "../../../proto/config/keys-file.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { printable } from "../../../proto/report/printable.ts";
import { formatTable } from "../../../proto/report/table.ts";
import { type FileFlags, reportMistakes, targetOf } from "./keys-editor.ts";

export const ID_DIGITS = 12;
const EXIT_BAD_INPUT = 2;
const COLUMNS = ["id", "name", "tenant", "user", "policy", "expires", "state"] as const;

export interface KeySummary extends Omit<KeyEntry, "key" | "sha256" | "disabled"> {
  /** The start of its hash. */
  readonly id: string;
  readonly state: "active" | "expired" | "disabled";
}

/** `kvfence keys list`. */
export function runKeysList(flags: FileFlags & { readonly tenant?: string }): void {
  if ((flags.config ?? flags.file) === undefined) throw new InputError("give --config or --file");
  const { path, rules } = targetOf(flags);
  const read = path === undefined ? undefined : readKeysFile(path, rules, process.env);
  const all = withDisabled(rules.otherKeys, read?.barred ?? []).concat(read?.keys ?? []);
  reportMistakes(read?.mistakes ?? []);
  if (read?.mistakes.length) process.exitCode = EXIT_BAD_INPUT;
  const keys = all
    .filter((entry) => flags.tenant === undefined || tenantsOfKey(entry).includes(flags.tenant))
    .map(summaryOf);
  if (keys.length === 0 && flags.tenant !== undefined) {
    console.error("No key has this tenant. Check its spelling.");
  }
  console.log(flags.json ? JSON.stringify({ schemaVersion: 1, keys }) : keysTable(keys));
}

export function summaryOf(entry: KeyEntry): KeySummary {
  const { key: _key, sha256: _sha256, disabled, ...shown } = entry;
  const hasExpired = shown.expires !== undefined && Date.parse(shown.expires) <= Date.now();
  const unlessDisabled = hasExpired ? "expired" : "active";
  const id = keyHashOf(entry).slice(0, ID_DIGITS);
  return { id, ...shown, state: disabled ? "disabled" : unlessDisabled };
}

export function keysTable(keys: readonly KeySummary[]): string {
  const rows = keys.map((key) => {
    const { proxy } = key;
    const shown = proxy ? { ...key, tenant: `proxy for ${proxy.tenants.length}` } : key;
    return COLUMNS.map((column) => shown[column] ?? "");
  });
  return printable(formatTable([COLUMNS, ...rows], COLUMNS.length));
}
