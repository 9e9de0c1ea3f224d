import { isMap, isScalar, type Pair } from "yaml";
import type { KeyEntry } from "../../../proto/config/keys.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { editKeysFile, type FileFlags, targetOf } from "./keys-editor.ts";
import { keysTable, summaryOf } from "./list.ts";

const SELECTORS = ["name", "tenant", "user", "id"] as const;

type RevokeFlags = FileFlags & Partial<Record<(typeof SELECTORS)[number], string>>;

/** `kvfence keys revoke`. The entries stay, so that a purge still knows what they could have cached. */
export async function runKeysRevoke(flags: RevokeFlags): Promise<void> {
  const given = SELECTORS.filter((selector) => flags[selector] !== undefined);
  if (given.length === 0) throw new InputError("give --name, --tenant, --user or --id");
  const matches = (entry: KeyEntry): boolean =>
    given.every((selector) => summaryOf(entry)[selector] === flags[selector]);

  const target = targetOf(flags);
  const inConfig = target.rules.otherKeys.filter((entry) => matches(entry) && !entry.disabled);
  const revoked = await editKeysFile(target, (list, keys) => {
    const matching = keys.filter(matches);
    checkMatches([...matching, ...inConfig]);
    for (const [index, entry] of keys.entries()) {
      const item = list.items[index];
      if (!isMap(item)) continue;
      if (matches(entry)) item.set("disabled", true);
      // It may take its fields from a revoked entry, by a YAML merge.
      else if (!entry.disabled && item.items.some(isMerge)) item.set("disabled", false);
    }
    return matching.map((entry) => summaryOf({ ...entry, disabled: true }));
  });

  console.log(flags.json ? JSON.stringify({ schemaVersion: 1, revoked }) : keysTable(revoked));
  if (inConfig.length === 0) return;
  console.error("These keys are in the config itself, and still work. Disable them there:");
  console.error(keysTable(inConfig.map(summaryOf)));
  process.exitCode = 1;
}

function isMerge({ key }: Pair): boolean {
  return isScalar(key) && key.source === "<<";
}

function checkMatches(matching: readonly KeyEntry[]): void {
  if (matching.length === 0) throw new InputError("no key matches; see kvfence keys list");
  if (new Set(matching.map(({ tenant }) => tenant)).size > 1) {
    throw new InputError("keys of several tenants match; add --tenant");
  }
}
