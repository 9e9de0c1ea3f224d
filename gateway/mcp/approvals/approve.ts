import { isDeepStrictEqual } from "node:util";
import { OWN_SERVER } from "../../../proto/config/mcp.ts";
import { canonicalJson } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import { sessionOf } from "../../guards/sessions/session-name.ts";
import type { Permit } from "../../limits/permit.ts";
import {
  type CheckedCall,
  type CheckingParts,
  checkCall,
  type ToolRequest,
} from "../check-call.ts";
import { rejection } from "../notices.ts";
import { isPurged, purgeStampOf } from "../purge-stamp.ts";
import { digestOfTool } from "../servers/lock-file.ts";
import { type Action, bindingOf } from "./action.ts";
import type { Approval } from "./approvals.ts";
import { awaitApproval, type WaitingParts } from "./await-approval.ts";
import { askerIn, operationIn, recallOperation, sessionIn } from "./operation.ts";
import { readPreconditions } from "./precondition.ts";

const MAX_ARGUMENT_CHARACTERS = 128 * 1024;

/** Holds a call until a person has approved it, and then checks it again from the start. */
export async function approve(
  request: ToolRequest,
  first: CheckedCall,
  permit: Permit,
  parts: CheckingParts & WaitingParts,
  onUsed: (approval: Approval) => void,
): Promise<CheckedCall> {
  const { latest, approvals } = parts;
  const { caller, headers, session, note, signal } = request;
  const preconditions = await readPreconditions(request, first, permit, parts);
  // Reading them may have tightened the label.
  const checked = preconditions ? await checkCall(request, parts, true) : first;
  const action = { ...actionOf(request, checked), preconditions };
  if (action.arguments.length > MAX_ARGUMENT_CHARACTERS) throw rejection("too_large_to_approve");

  const stamp = purgeStampOf(checked.revocations, caller.identity, {
    session: sessionOf(headers),
    endUsers: session.endUsers,
  });
  const { approvalTtlMs } = latest.config.mcp;
  const asked = await approvals.ask(action, stamp, checked.revocations, approvalTtlMs);
  note({ approval: asked.id, checks: action.checks });
  const { approver } = await awaitApproval(asked, signal, parts, onUsed).catch(async (error) => {
    // Another request with the same id may have been first.
    if (error instanceof GatewayError && error.rule === "approval_used") {
      await recallOperation(request, parts);
    }
    throw error;
  });
  note({ approver: approver?.user });

  const now = { ...request, caller: await latest.keyring.authenticate(headers) };
  const readings = await readPreconditions(now, checked, permit, parts);
  if (!isDeepStrictEqual(readings, preconditions)) throw rejection("precondition_changed");
  const again = await checkCall(now, parts, true);
  const isSame = bindingOf({ ...actionOf(now, again), preconditions }) === bindingOf(action);
  if (!isSame || isPurged(again.revocations, action.tenant, asked.stamp)) {
    throw rejection("approval_void");
  }
  return again;
}

function actionOf(request: ToolRequest, checked: CheckedCall): Action {
  const { name, caller } = request;
  const { target, findings, label, args, objects, checks } = checked;
  return {
    ...askerIn(request),
    user: caller.identity.user,
    service: caller.service,
    session: sessionIn(request),
    tool: name,
    origin: target?.server.url ?? OWN_SERVER,
    toolDigest: target ? digestOfTool(target.tool) : "",
    recipients: findings.recipients ?? [],
    label: { sources: label.sources, readers: label.readers },
    arguments: canonicalJson(args),
    handleVersions: objects.map(({ version }) => version),
    // An operation that was held once stays held, even if it would pass by now.
    checks: checks.length > 0 ? [...checks] : ["approval"],
    operation: operationIn(request),
  };
}
