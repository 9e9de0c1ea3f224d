import { type KeyVerdict, UNSET } from "../../../proto/config/key-verdict.ts";
import { type KeyEntry, NO_RULES } from "../../../proto/config/keys.ts";
import type { KeysReading } from "../../../proto/config/keys-file.ts";
import { DEFAULT_POLICY } from "../../../proto/config/policies.ts";
import { salvageKeys } from "../../../proto/config/salvage.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { printable } from "../../../proto/report/printable.ts";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import {
  editKeysFile,
  type FileFlags,
  type KeysTarget,
  type Reread,
  reportMistakes,
  targetOf,
} from "./keys-editor.ts";
import { withDisabledSet } from "./keys-text.ts";
import { ID_DIGITS, type KeySummary, keysTable, summaryOf } from "./list.ts";

const SELECTORS = ["name", "tenant", "user", "id"] as const;

type Selector = (typeof SELECTORS)[number];
type RevokeFlags = FileFlags & Partial<Record<Selector, string>>;
type Fields = KeyVerdict["fields"];

/** `kvfence keys revoke`. The entries stay, so that a purge still knows what they could have cached. */
export async function runKeysRevoke(flags: RevokeFlags): Promise<void> {
  const given = SELECTORS.filter((selector) => flags[selector] !== undefined);
  if (given.length === 0) throw new InputError("give --name, --tenant, --user or --id");
  const matches = (fields: Fields): boolean =>
    given.every((selector) => selected(fields, selector) === flags[selector]);
  // A gateway may have the variable that this command lacks.
  const mayMatch = (fields: Fields): boolean =>
    given.every((selector) => [null, flags[selector]].includes(selected(fields, selector)));

  const target = targetDespiteMistakes(flags);
  const inConfig = target.rules.otherKeys.filter((entry) => matches(entry) && !entry.disabled);
  const after = await editKeysFile(target, (text, before, reread) => {
    warnOfProxies([...target.rules.otherKeys, ...before.keys], flags);
    checkMatches(
      [...before.verdicts.map(({ fields }) => fields).filter(matches), ...inConfig],
      before,
    );
    return withRevoked(text, before, matches, reread);
  });

  const revoked = after.verdicts.filter(({ fields }) => matches(fields)).map(summaryOfRevoked);
  console.log(flags.json ? JSON.stringify({ schemaVersion: 1, revoked }) : keysTable(revoked));
  if (
    after.verdicts.some(({ fields }) => mayMatch(fields) && !matches(fields) && !fields.disabled)
  ) {
    console.error(
      "Other keys may match too, and still work. Set their variables, and run this again.",
    );
    process.exitCode = 1;
  }
  if (inConfig.length === 0) return;
  console.error("These keys are in the config itself, and still work. Disable them there:");
  console.error(keysTable(inConfig.map(summaryOf)));
  process.exitCode = 1;
}

/** Revoking a proxy's key would shut out all of its tenants, so only `--name` or `--id` selects one. */
function warnOfProxies(keys: readonly KeyEntry[], { tenant, name, id }: RevokeFlags): void {
  if (tenant === undefined || (name ?? id) !== undefined) return;
  for (const entry of keys) {
    if (entry.disabled || !entry.proxy?.tenants.includes(tenant)) continue;
    const advice = "Revoke its callers there, or take the tenant off its list.";
    console.error(printable(`The proxy ${entry.name} still speaks for this tenant. ${advice}`));
    process.exitCode = 1;
  }
}

function targetDespiteMistakes(flags: FileFlags): KeysTarget {
  try {
    return targetOf(flags);
  } catch (error) {
    if (!(error instanceof InputError) || flags.config === undefined) throw error;
    const { keysFile, keys } = salvageKeys(flags.config, process.env);
    if (keysFile === undefined) throw error;
    console.error(printable(`The config has mistakes, which do not stop this:\n${error.message}`));
    return { path: keysFile, rules: { ...NO_RULES, otherKeys: keys } };
  }
}

function withRevoked(
  text: string,
  before: KeysReading,
  matches: (fields: Fields) => boolean,
  reread: Reread,
): string {
  const fieldsAt = ({ verdicts }: KeysReading, index: number): Fields =>
    verdicts[index]?.fields ?? {};
  const isTarget = before.verdicts.map(({ fields }) => matches(fields));
  const targets = before.list.items.filter((_, index) => isTarget[index]);
  const edited = withDisabledSet(text, targets, true);

  const after = reread(edited);
  const isMissed = after.verdicts.some(
    ({ entry }, index) => isTarget[index] && entry !== undefined && !entry.disabled,
  );
  if (isMissed || after.verdicts.length !== before.verdicts.length) {
    throw new InputError("this entry cannot be edited; give it `disabled: true` by hand");
  }
  // These take their fields from a revoked entry, by a YAML merge.
  const heirs = after.list.items.filter(
    (_, index) =>
      !isTarget[index] && fieldsAt(after, index).disabled && !fieldsAt(before, index).disabled,
  );
  return withDisabledSet(edited, heirs, false);
}

/** Null where a variable is not set. */
function selected(fields: Fields, selector: Selector): string | null | undefined {
  const value = selector === "id" ? (fields.sha256 ?? fields.key) : fields[selector];
  if (value === UNSET) return null;
  if (value === null || value === undefined) return undefined;
  // A name that lacks its quotes is a mistake, and still a match.
  const text = typeof value === "object" ? "" : String(value);
  if (selector !== "id") return text;
  return (fields.sha256 ? text.toLowerCase() : sha256Hex(text)).slice(0, ID_DIGITS);
}

function summaryOfRevoked({ entry, fields }: KeyVerdict): KeySummary {
  if (entry !== undefined) return summaryOf(entry);
  const [name, tenant, user, id] = SELECTORS.map((each) => selected(fields, each) ?? undefined);
  const policy = typeof fields.policy === "string" ? fields.policy : DEFAULT_POLICY;
  return { id: id ?? "", name, tenant: tenant ?? "", user, policy, state: "disabled" };
}

function checkMatches(matching: readonly (Fields | KeyEntry)[], { mistakes }: KeysReading): void {
  if (matching.length === 0) {
    reportMistakes(mistakes);
    throw new InputError("no key matches; see kvfence keys list");
  }
  if (new Set(matching.flatMap((fields) => selected(fields, "tenant") ?? [])).size > 1) {
    throw new InputError("keys of several tenants match; add --tenant");
  }
}
