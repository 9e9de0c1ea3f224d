import { z } from "zod";
import { canonicalJson } from "../../../proto/support/json.ts";
import { sleep } from "../../core/clock.ts";
import { valuesNamed } from "../../guards/labels/argument-paths.ts";
import { digestOf } from "../../state/records/records.ts";
import type { ToolRequest } from "../check-call.ts";
import { rejection } from "../notices.ts";
import { mayUseTool, rulesOf } from "../tool-names.ts";
import type { Action, Asker } from "./action.ts";
import { credentialIdOf } from "./authority.ts";
import { POLL_INTERVAL_MS, type WaitingParts } from "./await-approval.ts";

const META_KEY = "kvfence/operation";

const idSchema = z.union([z.string().min(1).max(128), z.int().transform(String)]);

export function askerIn({ caller, session }: ToolRequest): Asker {
  const { tenant } = caller.identity;
  return { tenant, requester: credentialIdOf(caller), endUser: session.endUsers[0] };
}

/** A client that has timed out may come back on a new connection, so only a named session counts. */
export function sessionIn({ session }: ToolRequest): string | undefined {
  return session.isNamed ? session.name.id : undefined;
}

/** Nothing unless the call gives an id, and its tool can be held. */
export function operationIn(request: ToolRequest): Action["operation"] {
  const { name, args, meta, caller } = request;
  const rules = rulesOf(caller, name).filter(({ approval, waivable }) => approval || waivable);
  if (rules.length === 0 || !mayUseTool(caller, name)) return undefined;

  const names = rules.flatMap(({ operationArgument }) => operationArgument ?? []);
  const values = valuesNamed(args, names);
  const given = meta?.[META_KEY] === undefined ? values : [meta[META_KEY]];
  if (given?.length === 0) return undefined;
  const id = idSchema.safeParse(given?.length === 1 ? given[0] : undefined).data;
  if (id === undefined) throw rejection("invalid_operation");
  return { id, call: digestOf("call", sessionIn(request), name, canonicalJson(args)) };
}

/**
 * Throws what became of the call's operation if it was sent before, and waits a while for one that
 * is running. This comes before the checks, whose answers the first run may itself have changed.
 * Resolves with whether the operation is on record, and so must not leave without an approval.
 */
export async function recallOperation(
  request: ToolRequest,
  { approvals, clock, latest }: WaitingParts,
): Promise<boolean> {
  const operation = operationIn(request);
  if (operation === undefined) return false;
  const { name, note, signal } = request;
  const deadlineMs = clock.nowMs() + latest.config.mcp.approvalWaitMs;
  for (;;) {
    const approval = await approvals.ofOperation(askerIn(request), operation.id);
    if (approval === undefined) return false;
    if (approval.action.operation?.call !== operation.call) throw rejection("operation_mismatch");
    const kind = approval.outcome?.kind;
    if (approval.state !== "used" || kind === "notSent") return true;

    note({ tool: name, approval: approval.id });
    if (kind !== undefined) throw rejection(`operation_${kind}`);
    const leftMs = deadlineMs - clock.nowMs();
    if (leftMs <= 0 || signal.aborted) throw rejection("operation_running");
    await sleep(clock, Math.min(POLL_INTERVAL_MS, leftMs), signal);
  }
}
