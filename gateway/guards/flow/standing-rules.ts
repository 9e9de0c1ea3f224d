import { GatewayError } from "../../core/errors.ts";
import { isRetracted } from "../../state/retractions.ts";
import type { Revocations } from "../../state/revocations.ts";
import type { Label } from "../labels/label.ts";

const REFUSALS = {
  labels_required: "This policy needs labels, in kvfence.labels or the Kvfence-Labels header.",
  release: "This model is not among the readers of everything in the request.",
  retracted: "A source of this request has been retracted.",
  retractions_unreadable: "Retractions cannot be read now, so labelled requests are refused.",
  retractions_in_doubt:
    "Retractions may have been lost, so labelled requests are refused until the operator has run " +
    "kvfence retract --acknowledge.",
} as const;

export type Refusal = keyof typeof REFUSALS;

/** The rule that stops everything with this label, whatever is to be done with it. */
export function standingRuleOf(
  label: Label | undefined,
  tenant: string,
  revocations: Revocations | undefined,
): Refusal | undefined {
  if (label === undefined) return undefined;
  if (revocations === undefined) return "retractions_unreadable";
  if (label.sources.some((source) => isRetracted(revocations, tenant, source))) return "retracted";
  return revocations.isInDoubt ? "retractions_in_doubt" : undefined;
}

export function refusal(rule: Refusal): GatewayError {
  const code = rule.startsWith("retractions_") ? "retractions_unknown" : "flow_refused";
  return new GatewayError(code, `${REFUSALS[rule]} (rule: ${rule})`, { rule });
}
