import { REJECTION_DETAILS, type RejectionDetail } from "../../../proto/config/rejections.ts";
import type { ToolRules } from "../../identity/caller.ts";
import type { CallVerdict } from "../labels/call-verdict.ts";

const REASONS: Readonly<Record<string, string>> = {
  release: "the conversation holds data that may not go to its recipient",
  evidence: "the conversation holds text from a source that the tool does not accept",
  steering: "that value does not come from an accepted source",
  approval: "it needs approval, which only a call that the gateway dispatches can get",
  query: "it takes no arguments, and the gateway must dispatch it after the results that it needs",
  query_uses: "the session may make no more calls to it",
  canary: "its arguments hold a protected value",
  unregistered_tool: "the policy does not list the tool",
  tool_not_granted: "the token does not grant the tool",
  confine: "the policy does not allow that value, or needs one",
  token_confine: "the token does not grant that value, or needs one",
  tool_not_offered: "the tool was not offered",
  undeclared_argument: "it has an argument that the policy does not declare",
  unresolved_recipient: "its recipient is unclear, or unknown to the policy",
  invalid_arguments: "its arguments are not one JSON object",
  repeated_key: "its arguments repeat a key",
  too_many_rejections: "too many calls have been rejected, so only in-house tools are left",
  retracted: "a source of the conversation has been retracted",
};

/** Made of names alone: nothing that the model put in the call comes back to it, or to anyone. */
export function explain(tool: string | undefined, { rule = "", argument }: CallVerdict): string {
  const call = tool === undefined ? "A tool call" : `The call to ${tool}`;
  const subject = argument === undefined ? "" : `, for its argument ${argument}`;
  const reason = REASONS[rule] ?? "the gateway cannot check it now";
  return `${call} was blocked by policy${subject}: ${reason} (rule: ${rule}).`;
}

/** The least that any of the policies lets a rejection tell. Nothing if none of them says. */
export function detailOf(rules: ToolRules | undefined): RejectionDetail | undefined {
  return REJECTION_DETAILS.find((detail) =>
    rules?.policies.some(({ rejections }) => rejections?.detail === detail),
  );
}

/** What stands for an explanation where a policy withholds it. */
export function inBrief(rule: string | undefined, detail?: RejectionDetail): string | undefined {
  if (detail === "none") return "A tool call was blocked by policy.";
  return detail === "rule" ? `A tool call was blocked by policy (rule: ${rule}).` : undefined;
}

/** Whether a different call could fare better. */
export function isAvoidable({ rule = "" }: CallVerdict): boolean {
  return rule in REASONS && rule !== "retracted";
}
