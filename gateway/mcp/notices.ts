import type { CallToolResult } from "@modelcontextprotocol/server";
import { GatewayError } from "../core/errors.ts";

export const NOT_SENT = "kvfence did not send this call.";
export const NO_RESULT = "kvfence has no result to give.";
export const KEPT = "kvfence keeps the result behind this handle.";
/** One of these is in each result that the gateway gives in place of a server's, and in no other. */
export const OWN_WORDS = [NOT_SENT, NO_RESULT, KEPT];

export function hasOwnWords(text: string): boolean {
  return OWN_WORDS.some((words) => text.includes(words));
}

const REASONS = {
  unknown_tool: "No such tool is offered to this caller.",
  end_user_required: "This policy needs each call to name its end user, in Kvfence-End-User.",
  tool_withdrawn: "The tool is no longer as the operator approved it.",
  unknown_handle: "A handle in it has expired, or is not this session's.",
  handle_not_allowed: "This tool, or this argument of it, may not be given that handle.",
  written_meanwhile: "What it read was written to meanwhile. Read it again.",
  too_large_to_approve: "It needs approval, and its arguments are too long for a person to review.",
  approval_pending:
    "It is waiting for a person to approve it, which cannot be done in this conversation. " +
    "Make exactly the same call again later.",
  approval_denied: "An approver has denied it.",
  approval_used: "Its approval has been used by another request, or replaced.",
  approval_void: "Something has changed since it was approved. Make the call again to ask anew.",
  invalid_operation: "An operation's id must be one string of 1 to 128 characters, or an integer.",
  operation_mismatch: "Its operation's id was given to another call. Use a new id.",
  operation_done: "It repeats an operation that has run once, and succeeded.",
  operation_failed: "It repeats an operation that has failed. To try again, use a new id.",
  operation_unknown:
    "It repeats an operation that was sent and got no answer. That may have taken effect.",
  operation_running:
    "It repeats an operation that has begun, and whose end is not on record. Ask again later.",
  precondition_refused: "The policy does not allow the call that reads its precondition.",
  precondition_unreadable:
    "Its precondition could not be read, or needs an argument that it lacks.",
  precondition_changed: "Its precondition no longer holds. Make the call again to ask anew.",
  approvals_full: "Too many calls of this user are waiting for approval.",
} as const;

export function rejection(rule: keyof typeof REASONS): GatewayError {
  return new GatewayError("flow_refused", `${REASONS[rule]} (rule: ${rule})`, { rule });
}

/** Throws for a result whose parts, once a client has joined them, would pass for the gateway's own. */
export function checkNotPosing(result: CallToolResult): CallToolResult {
  const texts = result.content.map((part) => (part.type === "text" ? part.text : ""));
  if (!hasOwnWords(texts.join("")) && !hasOwnWords(texts.join(" "))) return result;
  throw new GatewayError("flow_refused", "It imitates the gateway's words.", { rule: "imitation" });
}

export function toolError(text: string): CallToolResult {
  return { content: [{ type: "text", text }], isError: true };
}

export function jsonResult(value: Record<string, unknown>): CallToolResult {
  return { content: [{ type: "text", text: JSON.stringify(value) }] };
}
