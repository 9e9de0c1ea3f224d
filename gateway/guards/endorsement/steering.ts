import type { ToolRule } from "../../../proto/config/tools.ts";
import type { JsonObject } from "../../core/request.ts";
import { valuesAt } from "../labels/argument-paths.ts";
import { isAccepted } from "../labels/release-check.ts";
import { answerDigestOf, type Endorsement } from "./endorsements.ts";
import type { LabelledText } from "./labelled-text.ts";

export interface ParsedCall {
  readonly name: string;
  readonly args: JsonObject;
  /** No number in it has lost digits. */
  readonly isExact: boolean;
}

/** What can vouch for a value, besides the operator's list. */
export interface Endorsers {
  readonly text?: LabelledText;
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
  { accepts, steering = {} }: ToolRule,
  hasPatterns: boolean,
  { text, endorsements = [] }: Endorsers,
): Steered | undefined {
  // One answer must give every value that needs one, so that two cannot be mixed.
  let candidates = endorsements.filter(({ tools }) => tools.includes(name));
  let needsEndorsement = false;
  let hasValues = false;
  for (const [argument, rule] of Object.entries(steering)) {
    const { from = accepts === "any" ? [] : accepts, values: listed = [], reader } = rule;
    const values = valuesAt(args, [argument]);
    if (values === undefined) return { unendorsed: argument };
    for (const value of values) {
      hasValues = true;
      if (typeof value === "number" && !isExact) return { unendorsed: argument };
      if (listed.some((each) => each === value)) continue;
      if (text?.holds(value, (label) => isAccepted(label, from, hasPatterns))) continue;

      const digest = reader && answerDigestOf(reader, value);
      candidates = candidates.filter(({ digests }) => digest && digests.includes(digest));
      if (candidates.length === 0) return { unendorsed: argument };
      needsEndorsement = true;
    }
  }
  return hasValues ? { endorsement: needsEndorsement ? candidates[0] : undefined } : undefined;
}
