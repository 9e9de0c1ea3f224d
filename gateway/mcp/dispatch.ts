import type { CallToolResult } from "@modelcontextprotocol/server";
import { GatewayError } from "../core/errors.ts";
import { asGatewayError, type Logger } from "../core/log.ts";
import { detailOf, explain, inBrief } from "../guards/flow/explanations.ts";
import { covers, join } from "../guards/labels/label.ts";
import { isAttempt } from "../guards/sessions/attempts.ts";
import { sessionOf } from "../guards/sessions/session-name.ts";
import type { Permit } from "../limits/permit.ts";
import { type Sized, sized } from "./answer-account.ts";
import type { Approval, Outcome } from "./approvals/approvals.ts";
import { approve } from "./approvals/approve.ts";
import { recallOperation } from "./approvals/operation.ts";
import { type CheckedCall, checkCall, type ToolRequest } from "./check-call.ts";
import { readerFor } from "./handles/ask-reader.ts";
import { textOfResult } from "./handles/resolution.ts";
import {
  checkNotPosing,
  jsonResult,
  KEPT,
  NO_RESULT,
  NOT_SENT,
  rejection,
  toolError,
} from "./notices.ts";
import { type BrokerParts, revocationsOf } from "./parts.ts";
import { isPurged, purgeStampOf } from "./purge-stamp.ts";
import { fieldKeeperOf, useAllowances } from "./queries.ts";
import type { CallOptions } from "./servers/connection.ts";
import { ServerFailure } from "./servers/server-failure.ts";

export interface DispatchOptions extends CallOptions {
  readonly permit: Permit;
}

/** A call that may leave. */
interface Cleared {
  send(): Promise<Sized<CallToolResult>>;
  /** What the caller may see of the result. */
  show(result: CallToolResult): CallToolResult | Promise<CallToolResult>;
  /** Throws if the result may hold what its label does not cover. */
  recheck?(): Promise<void>;
  keepFields?(result: CallToolResult): Promise<void>;
}

/** What the caller gets, and what an approver is told. */
type Ending = [CallToolResult, Outcome];

/** One tool call, from its checks to its result. It never rejects, and notes the outcome. */
export async function dispatch(
  request: ToolRequest,
  options: DispatchOptions,
  parts: BrokerParts,
): Promise<CallToolResult> {
  let approval: Approval | undefined;
  const onUsed = (used: Approval): void => {
    approval = used;
  };
  const [result, outcome] = await clear(request, options, parts, onUsed).then(
    (cleared) => send(cleared, request, options, parts.log),
    async (error) => notSent(await counted(error, request), request, parts.log),
  );
  // The caller must get the result of a call that was made, even if the store is away.
  if (approval) await parts.approvals.noteOutcome(approval, outcome).catch(() => {});
  return result;
}

async function send(
  cleared: Cleared,
  request: ToolRequest,
  { account }: DispatchOptions,
  log: Logger,
): Promise<Ending> {
  const { note } = request;
  let outcome: "done" | "failed" = "failed";
  try {
    const { value: result, sizeBytes } = await cleared.send();
    if (!result.isError) outcome = "done";
    note({ outcome });
    account.raiseTo(sizeBytes);
    await cleared.recheck?.();
    await cleared.keepFields?.(result);
    return [await cleared.show(result), { kind: outcome }];
  } catch (error) {
    if (error instanceof ServerFailure) {
      return [notAnswered(error, request), { kind: error.outcome, reason: error.message }];
    }
    const { code, rule = code, message } = asGatewayError(error, log);
    note({ outcome, rule });
    const withheld = outcome === "done" ? "The call was made, but its result is withheld. " : "";
    return [toolError(`${NO_RESULT} ${withheld}${message}`), { kind: outcome }];
  }
}

/** All that comes before a call may leave. */
async function clear(
  request: ToolRequest,
  options: DispatchOptions,
  parts: BrokerParts,
  onApprovalUsed: (approval: Approval) => void,
): Promise<Cleared> {
  const { name, session } = request;
  const wasHeld = await recallOperation(request, parts);
  let checked = await checkCall(request, parts);
  if (wasHeld || checked.checks.length > 0) {
    checked = await approve(request, checked, options.permit, parts, onApprovalUsed);
  }
  const { target, args, findings, rules, resultLabel } = checked;
  const builtIn = parts.builtIns.get(name)?.prepare(args);

  if (!(await parts.endorsements.useUp(session.name, findings.endorsements))) {
    throw new GatewayError("flow_refused", explain(name, { rule: "steering" }), {
      rule: "steering",
    });
  }
  await useAllowances(request, findings);
  const keepFields = target && (await fieldKeeperOf(request, checked, parts));
  const givesHandle = target !== undefined && rules.some(({ handle }) => handle);
  // Progress and errors carry data too, so the label goes first.
  if (!givesHandle) await session.tighten(resultLabel);
  const { access, label } = checked;
  await access?.write(join(label, resultLabel));
  options.signal.throwIfAborted();

  // Another session may write between the checks and the read, so progress could not be labelled.
  const silent = { ...options, onProgress: undefined };
  const callOptions = givesHandle || access?.isRead ? silent : options;
  const recheck = async (): Promise<void> => {
    if (access?.isRead && !covers(resultLabel, await access.settle())) {
      throw rejection("written_meanwhile");
    }
  };

  if (target && givesHandle) {
    return {
      send: () => target.connection.call(target.tool, args, callOptions),
      recheck,
      show: (result) => keepBehindHandle(result, request, checked, parts),
      keepFields,
    };
  }
  const show = checkNotPosing;
  if (target)
    return {
      send: () => target.connection.call(target.tool, args, callOptions),
      show,
      recheck,
      keepFields,
    };
  if (builtIn === undefined) throw new Error("a tool with no server is built in");
  const askReader = readerFor(request, checked, options.permit, parts);
  return { send: () => builtIn(askReader).then(sized), show };
}

/** Whatever goes wrong, no byte that the server has chosen reaches the caller. */
async function keepBehindHandle(
  result: CallToolResult,
  { caller, session, headers }: ToolRequest,
  { rules, resultLabel: label, revocations }: CheckedCall,
  { handles, state }: Pick<BrokerParts, "handles" | "state">,
): Promise<CallToolResult> {
  if (result.isError)
    return toolError(`${NO_RESULT} The tool failed, and its message is withheld.`);
  const text = textOfResult(result);
  if (text === undefined) {
    throw new GatewayError("flow_refused", "Only text can be kept behind a handle.", {
      rule: "not_text",
    });
  }

  const settings = rules.flatMap(({ handle }) => handle ?? []);
  const takers = settings.map(({ tools }) => tools);
  const stamp = purgeStampOf(revocations, caller.identity, {
    session: sessionOf(headers),
    endUsers: session.endUsers,
  });
  const { tenant } = caller.identity;
  const handle = await handles.keep(
    { tenant, session: session.name },
    { text, label, takers, stamp },
    Math.min(...settings.map(({ lifetimeMs }) => lifetimeMs)),
  );
  // A purge that came during the call has found nothing to delete.
  const latest = await revocationsOf(state);
  if (isPurged(latest, tenant, stamp)) {
    await handles.deletePurged(tenant, latest);
    throw new GatewayError("flow_refused", "It was purged meanwhile.", { rule: "purged" });
  }
  return jsonResult({ ...handle, tools: takers[0], note: KEPT });
}

/** Counts what was rejected outside the policy's checks. If that fails, the fault is all that is told. */
async function counted(error: unknown, { session, note }: ToolRequest): Promise<unknown> {
  try {
    if (isAttempt(error)) note({ ...(await session.attempts?.countOnce()) });
    return error;
  } catch (fault) {
    return fault;
  }
}

function notSent(error: unknown, { note, caller }: ToolRequest, log: Logger): Ending {
  if (error instanceof ServerFailure) {
    note({ outcome: "failed", reason: error.message });
    const result = toolError(`${NOT_SENT} The server is unavailable: ${error.message}.`);
    return [result, { kind: "notSent", reason: `its tool server is down, as ${error.message}` }];
  }
  const { code, rule = code, message } = asGatewayError(error, log);
  note({ outcome: rule === "approval_pending" ? "held" : "rejected", rule });
  const named = message.includes("(rule: ") ? message : `${message} (rule: ${rule})`;
  const brief = isAttempt(error) ? inBrief(rule, detailOf(caller.tools)) : undefined;
  return [
    toolError(`${NOT_SENT} ${brief ?? named}`),
    { kind: "notSent", reason: `the gateway gave ${rule}` },
  ];
}

function notAnswered({ outcome, message }: ServerFailure, { note }: ToolRequest): CallToolResult {
  note({ outcome, reason: message });
  const problem =
    outcome === "failed"
      ? `The server did not take the call: ${message}.`
      : `The call was sent, but ${message}. It may have taken effect, so check before making it again.`;
  return toolError(`${NO_RESULT} ${problem}`);
}
