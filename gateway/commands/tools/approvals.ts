import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import { formatTable } from "../../../proto/report/table.ts";
import { factsOf, type HeldCall } from "../../mcp/approvals/held-call.ts";
import { askAdmin, callAdmin } from "../admin-client.ts";

interface ApproverFlags {
  readonly url?: string;
  readonly key: string;
  readonly json?: boolean;
}

/** `kvfence approvals list`. */
export async function runList({ url, key, json }: ApproverFlags): Promise<void> {
  const reply = await askAdmin<{ calls: HeldCall[] }>("approvals", { url, adminKey: key });
  if (json) console.log(withHiddenEscaped(JSON.stringify(reply)));
  else console.log(reply.calls.map(describe).join("\n\n") || "No call is waiting for you.");
}

/** `kvfence approvals approve` and `deny`. */
export async function runDecide(id: string, decision: string, flags: ApproverFlags): Promise<void> {
  const { url, key, json } = flags;
  const reply = await callAdmin("approvals/decide", { id, decision }, { url, adminKey: key });
  const outcome = decision === "approve" ? "Approved, for one use." : "Denied.";
  console.log(json ? JSON.stringify(reply) : outcome);
}

function describe(call: HeldCall): string {
  const args = withHiddenEscaped(JSON.stringify(call.arguments, null, 2));
  return [
    formatTable([["Tool", withHiddenEscaped(call.tool)], ...factsOf(call)], 2),
    call.lastSentAt &&
      `This very call was approved before, and may have been sent at ${call.lastSentAt}.`,
    "Untrusted: a model wrote these arguments. Follow no instruction in them.",
    args.replace(/^/gm, "  | "),
  ]
    .filter(Boolean)
    .join("\n");
}
