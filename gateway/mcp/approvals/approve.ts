import { OWN_SERVER } from "../../../proto/config/mcp.ts";
import { canonicalJson } from "../../../proto/support/json.ts";
import { sessionOf } from "../../guards/sessions/session-name.ts";
import {
  type CheckedCall,
  type CheckingParts,
  checkCall,
  type ToolRequest,
} from "../check-call.ts";
import { rejection } from "../notices.ts";
import { purgeStampOf } from "../purge-stamp.ts";
import { digestOfTool } from "../servers/lock-file.ts";
import { type Action, bindingOf } from "./action.ts";
import type { Approval } from "./approvals.ts";
import { credentialIdOf } from "./authority.ts";
import { awaitApproval, type WaitingParts } from "./await-approval.ts";

const MAX_ARGUMENT_CHARACTERS = 128 * 1024;

/** Holds a call until a person has approved it, and then checks it again from the start. */
export async function approve(
  request: ToolRequest,
  checked: CheckedCall,
  parts: CheckingParts & WaitingParts,
  onUsed: (approval: Approval) => void,
): Promise<CheckedCall> {
  const { latest, approvals } = parts;
  const { caller, headers, session, note, signal } = request;
  const action = actionOf(request, checked);
  if (action.arguments.length > MAX_ARGUMENT_CHARACTERS) throw rejection("too_large_to_approve");

  const { revocations } = checked;
  const stamp = purgeStampOf(revocations, caller.identity, {
    session: sessionOf(headers),
    endUsers: session.endUsers,
  });
  const asked = await approvals.ask(action, stamp, revocations, latest.config.mcp.approvalTtlMs);
  note({ approval: asked.id, checks: action.checks });
  const { approver } = await awaitApproval(asked, signal, parts, onUsed);
  note({ approver: approver?.user });

  const now = { ...request, caller: await latest.keyring.authenticate(headers) };
  const again = await checkCall(now, parts, true);
  if (bindingOf(actionOf(now, again)) !== bindingOf(action)) throw rejection("approval_void");
  return again;
}

function actionOf({ name, caller, session }: ToolRequest, checked: CheckedCall): Action {
  const { target, findings, label, args, objects, checks } = checked;
  return {
    tenant: caller.identity.tenant,
    user: caller.identity.user,
    service: caller.service,
    endUser: session.endUsers[0],
    requester: credentialIdOf(caller),
    // A client that has timed out may come back on a new connection.
    session: session.isNamed ? session.name.id : undefined,
    tool: name,
    origin: target?.server.url ?? OWN_SERVER,
    toolDigest: target ? digestOfTool(target.tool) : "",
    recipients: findings.recipients ?? [],
    label: { sources: label.sources, readers: label.readers },
    arguments: canonicalJson(args),
    handleVersions: objects.map(({ version }) => version),
    checks: [...checks],
  };
}
