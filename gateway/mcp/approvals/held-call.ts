import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import type { Action, PreconditionReading } from "./action.ts";
import type { Approval } from "./approvals.ts";

const CHECKS: Readonly<Record<string, string>> = {
  approval: "This tool always needs approval.",
  release: "Release check failed: the session holds data that this recipient may not have.",
  evidence: "Evidence check failed: a source that this tool does not accept has influenced it.",
  steering: "Steering check failed: a value in it comes from no accepted source.",
  confine: "An argument is missing, or outside what the policy allows.",
  token_confine: "An argument is missing, or outside what the caller's token grants.",
};

/** A pending approval, as the page and the command show it. */
export interface HeldCall
  extends Omit<Action, "requester" | "session" | "arguments" | "operation"> {
  readonly id: string;
  readonly operationId?: string;
  readonly arguments: unknown;
  readonly expiresAt: string;
  readonly lastSentAt?: string;
}

export function heldCallOf({ id, action, expiresAtMs, usedAtMs }: Approval): HeldCall {
  const { requester: _requester, session: _session, operation, ...shown } = action;
  return {
    id,
    ...shown,
    operationId: operation?.id,
    arguments: JSON.parse(action.arguments),
    expiresAt: new Date(expiresAtMs).toISOString(),
    lastSentAt: usedAtMs === undefined ? undefined : new Date(usedAtMs).toISOString(),
  };
}

/** What the gateway itself knows of a call. A token, a runtime or a tool may have chosen some of the text. */
export function factsOf(call: HeldCall): [title: string, text: string][] {
  const { user = "a key with no user", service, endUser, label } = call;
  const asker = service ? `${user}, by ${service}` : user;
  const sources = label.sources.map(({ id, version }) => (version ? `${id} (${version})` : id));
  const facts: [string, string][] = [
    ["Held because", call.checks.map((check) => CHECKS[check]).join(" ")],
    ["Asked for", endUser === undefined ? asker : `${asker}, for the end user ${endUser}`],
    ["Server", call.origin],
    ["Recipient", call.recipients.join(", ")],
    ["Influenced by", sources.join(", ") || "no labelled source"],
    ["May be read by", label.readers ? label.readers.join(", ") || "nobody" : "anyone"],
    ...(call.preconditions ?? []).map(preconditionFact),
    ["Expires", call.expiresAt],
    ["Id", call.id],
  ];
  if (call.operationId) facts.push(["Caller's id for it", JSON.stringify(call.operationId)]);
  return facts.map(([title, text]) => [title, withHiddenEscaped(text).replaceAll("\n", "\\n")]);
}

function preconditionFact(reading: PreconditionReading): [string, string] {
  const { tool, arguments: args, path = "the result", value } = reading;
  return ["Sent only if", `${path} of ${tool} ${args} is still ${value}`];
}
