import type { RecordField, Steering, ToolRule } from "../../../proto/config/tools.ts";
import type { JsonObject } from "../../core/request.ts";
import type { ToolRules } from "../../identity/caller.ts";
import { digestOf } from "../../state/records/records.ts";
import { leavesOf, valuesAt } from "../labels/argument-paths.ts";
import type { Label } from "../labels/label.ts";
import { recipientOf } from "../labels/recipients.ts";
import { isAccepted } from "../labels/release-check.ts";
import { answerDigestOf, type Endorsement } from "./endorsements.ts";
import type { VouchingText } from "./labelled-text.ts";
import { linksIn } from "./links-in-text.ts";

const MAX_VOUCHED_VALUES = 100;

export interface ParsedCall {
  readonly name: string;
  readonly args: JsonObject;
  /** No number in it has lost digits. */
  readonly isExact: boolean;
}

/** What can vouch for a value, besides the operator's list. */
export interface Endorsers {
  readonly text?: VouchingText;
  readonly endorsements?: readonly Endorsement[];
}

export interface Steered {
  /** An argument with a value that nothing vouches for. */
  readonly unendorsed?: string;
  readonly endorsement?: Endorsement;
}

/** Nothing if the call has no steering value at all, since then nothing has endorsed it. */
export function checkSteering(
  { name, args, isExact }: ParsedCall,
  { recipient, accepts, steering = {} }: ToolRule,
  hasPatterns: boolean,
  { text, endorsements = [] }: Endorsers,
): Steered | undefined {
  // One answer must give every value that needs one, so that two cannot be mixed.
  let candidates = endorsements.filter(({ tools }) => tools.includes(name));
  const usedFields = new Set<string>();
  let hasValues = false;
  for (const [argument, rule] of Object.entries(steering)) {
    const { values: listed = [], reaches, reader, required } = rule;
    const values = steeringValuesOf(args, argument, rule);
    if (values === undefined || (required && values.length === 0)) return { unendorsed: argument };
    for (const value of values) {
      // Quoting a trusted link says nothing of where the call goes.
      hasValues ||= !rule.links;
      if (typeof value === "number" && !isExact) return { unendorsed: argument };
      if (listed.some((each) => each === value)) continue;
      const reached = reaches && typeof recipient !== "string" && recipientOf(value, recipient);
      if (reached && reaches.includes(reached)) continue;
      if (text?.holds(value, sourcesOf(rule, accepts), hasPatterns)) continue;
      if (fieldsOf(rule).some((field) => text?.hasInField(value, field))) continue;

      // A field gives one value, or a list of payments could multiply its maximum.
      if (reader === undefined || usedFields.has(reader)) return { unendorsed: argument };
      usedFields.add(reader);
      const digest = answerDigestOf(reader, value);
      candidates = candidates.filter(({ digests }) => digests.includes(digest));
      if (candidates.length === 0) return { unendorsed: argument };
    }
  }
  // An answer that gave a link must still be used up.
  hasValues ||= usedFields.size > 0;
  return hasValues ? { endorsement: usedFields.size > 0 ? candidates[0] : undefined } : undefined;
}

/** Stands for each steering value that `text` vouches for, until the call is dispatched. */
export function digestsOfVouched(
  args: JsonObject,
  rule: ToolRule | undefined,
  hasPatterns: boolean,
  text: VouchingText,
): string[] {
  return Object.entries(rule?.steering ?? {}).flatMap(([argument, steering]) => {
    const from = sourcesOf(steering, rule?.accepts ?? []);
    const values = steeringValuesOf(args, argument, steering) ?? [];
    return values.slice(0, MAX_VOUCHED_VALUES).flatMap((value) => {
      if (text.holds(value, from, hasPatterns)) return textDigestOf(value, from);
      const field = fieldsOf(steering).find((each) => text.hasInField(value, each));
      return field ? fieldDigestOf(value, field) : [];
    });
  });
}

/** What those digests still vouch for, in a call to `tool`. */
export function vouchedIn(endorsements: readonly Endorsement[], tool: string): VouchingText {
  const own = endorsements.filter(({ tools }) => tools.includes(tool));
  const digests = new Set(own.flatMap((endorsement) => endorsement.digests));
  return {
    holds: (value, from) => digests.has(textDigestOf(value, from)),
    hasInField: (value, field) => digests.has(fieldDigestOf(value, field)),
  };
}

/** The lists of sources, in any of these rules, that let a user turn with this label vouch. */
export function listsAccepting(
  label: Label,
  { policies }: ToolRules,
): ((label: Label) => boolean)[] {
  const lists = policies.flatMap(({ tools = {}, patterns }) =>
    Object.values(tools).flatMap(({ accepts, steering = {} }) =>
      Object.values(steering).map(
        (rule) => (other: Label) => isAccepted(other, sourcesOf(rule, accepts), patterns),
      ),
    ),
  );
  return lists.filter((accepts) => accepts(label));
}

export function letsUserTurnsVouch(rules: ToolRules): boolean {
  return rules.policies.some(
    ({ userMessages: label }) => label?.sources.length && listsAccepting(label, rules).length > 0,
  );
}

function steeringValuesOf(
  args: JsonObject,
  argument: string,
  rule: Steering,
): unknown[] | undefined {
  // Models often fill an optional argument with empty text.
  const values = valuesAt(args, [argument])?.filter((value) => value !== "");
  return values && rule.links ? leavesOf(values).flatMap(linksIn) : values;
}

function textDigestOf(value: unknown, from: readonly string[]): string {
  return digestOf("text", JSON.stringify(value), ...from);
}

function fieldDigestOf(value: unknown, { tool, path }: RecordField): string {
  return digestOf("field", JSON.stringify(value), path, ...[tool].flat());
}

function fieldsOf({ field = [] }: Steering): RecordField[] {
  return [field].flat();
}

/** A named field turns the default off, or the rest of its record would vouch as well. */
function sourcesOf({ from, field }: Steering, accepts: ToolRule["accepts"]): readonly string[] {
  return from ?? (accepts === "any" || field ? [] : accepts);
}
