import type { CallToolResult } from "@modelcontextprotocol/sdk/types.js";
import { GatewayError } from "../core/errors.ts";
import { asGatewayError } from "../core/log.ts";
import { explain } from "../guards/flow/explanations.ts";
import { sessionOf } from "../guards/sessions/session-name.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/lifecycle.ts";
import { approve } from "./approvals/approve.ts";
import { type Examined, examine, type Target, type ToolRequest } from "./examination.ts";
import { readerFor } from "./handles/ask-reader.ts";
import { textOfResult } from "./handles/resolution.ts";
import { checkNotPosing, jsonResult, KEPT, NO_RESULT, NOT_SENT, toolError } from "./notices.ts";
import { type BrokerParts, revocationsOf } from "./parts.ts";
import { isPurged, purgeStampOf } from "./purge-stamp.ts";
import type { CallOptions } from "./servers/connection.ts";
import { ServerFailure } from "./servers/server-failure.ts";

export interface DispatchOptions extends CallOptions {
  readonly exchange: Exchange<Caller>;
}

type Send = () => Promise<CallToolResult>;

/** One tool call, from its checks to its result. It never rejects, and sets the record's outcome. */
export async function dispatch(
  request: ToolRequest,
  options: DispatchOptions,
  parts: BrokerParts,
): Promise<CallToolResult> {
  let send: Send;
  try {
    send = await clear(request, options, parts);
  } catch (error) {
    return notSent(error, request, parts);
  }
  try {
    const result = await send();
    options.account.raiseTo(JSON.stringify(result).length);
    return result;
  } catch (error) {
    return toolError(`${NO_RESULT} ${failureOf(error, request, parts)}`);
  }
}

function failureOf(error: unknown, { record }: ToolRequest, { host }: BrokerParts): string {
  if (error instanceof ServerFailure) {
    Object.assign(record, { outcome: error.outcome, reason: error.message });
    return error.outcome === "failed"
      ? `The server did not take the call: ${error.message}.`
      : `The call was sent, but ${error.message}. It may have taken effect, so check before making it again.`;
  }
  const { code, rule = code, message } = asGatewayError(error, host.log);
  record.outcome ??= "failed";
  record.rule = rule;
  return record.outcome === "done"
    ? `The call was made, but its result is withheld. ${message}`
    : message;
}

/** All that comes before a call may leave. */
async function clear(
  request: ToolRequest,
  options: DispatchOptions,
  parts: BrokerParts,
): Promise<Send> {
  const { name, session } = request;
  let examined = await examine(request, parts);
  if (examined.checks.length > 0) examined = await approve(request, examined, parts);
  const { target, args, findings, rules, resultLabel } = examined;
  const builtIn = parts.builtIns.get(name)?.prepare(args);

  if (!(await parts.host.endorsements.useUp(session.name, findings.endorsements))) {
    throw new GatewayError("flow_refused", explain(name, { rule: "steering" }), {
      rule: "steering",
    });
  }
  const givesHandle = target !== undefined && rules.some(({ handle }) => handle);
  // Progress and errors carry data too, so the label goes first.
  if (!givesHandle) await session.tighten(resultLabel);
  options.signal.throwIfAborted();

  if (target && givesHandle) return () => callForHandle(request, examined, target, options, parts);
  const answered = (result: CallToolResult): CallToolResult => {
    request.record.outcome = result.isError ? "failed" : "done";
    return checkNotPosing(result);
  };
  if (target) return () => target.connection.call(target.tool.name, args, options).then(answered);
  if (builtIn)
    return () => builtIn(readerFor(request, examined, options.exchange, parts)).then(answered);
  throw new Error("a tool with no server is built in");
}

/** Whatever goes wrong, no byte that the server has chosen reaches the caller. */
async function callForHandle(
  { caller, session, headers, record }: ToolRequest,
  { args, rules, resultLabel: label, revocations }: Examined,
  { connection, tool }: Target,
  options: CallOptions,
  parts: BrokerParts,
): Promise<CallToolResult> {
  const result = await connection.call(tool.name, args, { ...options, onProgress: undefined });
  record.outcome = result.isError ? "failed" : "done";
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
  const handle = await parts.handles.keep(
    { tenant, session: session.name },
    { text, label, takers, stamp },
    Math.min(...settings.map(({ lifetimeMs }) => lifetimeMs)),
  );
  // A purge that came during the call has found nothing to delete.
  const latest = await revocationsOf(parts);
  if (isPurged(latest, tenant, stamp)) {
    await parts.handles.deletePurged(tenant, latest);
    throw new GatewayError("flow_refused", "It was purged meanwhile.", { rule: "purged" });
  }
  return jsonResult({ ...handle, tools: takers[0], note: KEPT });
}

function notSent(error: unknown, { record }: ToolRequest, { host }: BrokerParts): CallToolResult {
  if (error instanceof ServerFailure) {
    Object.assign(record, { outcome: "failed", reason: error.message });
    return toolError(`${NOT_SENT} The server is unavailable: ${error.message}.`);
  }
  const { code, rule = code, message } = asGatewayError(error, host.log);
  Object.assign(record, { outcome: rule === "approval_pending" ? "held" : "rejected", rule });
  const named = message.includes("(rule: ") ? message : `${message} (rule: ${rule})`;
  return toolError(`${NOT_SENT} ${named}`);
}
