import type { Config } from "../../../proto/config/config.ts";
import { matchesPattern } from "../../../proto/support/name-pattern.ts";
import { grantedConfines, strayArgument } from "../../guards/labels/confinement.ts";
import { isAccepted } from "../../guards/labels/release-check.ts";
import type { Caller } from "../../identity/caller.ts";
import { digestOf } from "../../state/records/records.ts";
import type { Action } from "./action.ts";

type Policies = Config["policies"];

/** Tells a person's own credential from that of the agent that acts for them. */
export function credentialIdOf({ keyId, service }: Caller): string {
  return digestOf("credential", keyId, service);
}

/** A person, and no service in their name. */
export function isApprover(caller: Caller, policies: Policies): boolean {
  const isPerson = caller.identity.user !== undefined && caller.service === undefined;
  return isPerson && caller.policyNames.every((name) => policies[name]?.approves);
}

/** Whether the whole action lies within what the approver's policy and grant allow. */
export function mayDecide(approver: Caller, action: Action, policies: Policies): boolean {
  const { tenant, requester, tool, checks, recipients, label } = action;
  if (!isApprover(approver, policies) || approver.identity.tenant !== tenant) return false;
  // Whatever credential the agent holds, it must not be able to approve with it.
  if (credentialIdOf(approver) === requester) return false;
  if (approver.tools?.granted?.includes(tool) === false) return false;
  const confines = approver.tools ? grantedConfines(approver.tools, tool) : [];
  if (strayArgument(action.arguments, confines) !== undefined) return false;

  return approver.policyNames.every((name) => {
    const authority = policies[name]?.approves;
    return (
      authority?.tools.some((pattern) => matchesPattern(pattern, tool)) &&
      checks.every(
        (check) => check === "approval" || authority.waives.some((each) => each === check),
      ) &&
      recipients.every((recipient) => authority.recipients?.includes(recipient) ?? true) &&
      isAccepted(label, authority.sources ?? "any", true)
    );
  });
}
