import type { CallToolResult } from "@modelcontextprotocol/server";
import { GatewayError } from "../core/errors.ts";
import { explain } from "../guards/flow/explanations.ts";
import type { Findings } from "../guards/labels/call-verdict.ts";
import { join, UNRESTRICTED } from "../guards/labels/label.ts";
import { slotsOf } from "../guards/release/queries.ts";
import { sessionOf } from "../guards/sessions/session-name.ts";
import type { CheckedCall, ToolRequest } from "./check-call.ts";
import { type BrokerParts, revocationsOf } from "./parts.ts";
import { isPurged, purgeStampOf } from "./purge-stamp.ts";

/** Whether and how often a planner calls is its own choice, so each such call is counted first. */
export async function useAllowances(
  { name, session, note }: ToolRequest,
  { allowances }: Findings,
): Promise<void> {
  if (allowances.length === 0) return;
  const count = await session.count(`query:${name}`, 1);
  const exceeded = allowances.filter(({ uses }) => count > uses);
  if (exceeded.length === 0) return;
  const rule = "query_uses";
  if (exceeded.every(({ isObserved }) => isObserved)) return note({ observed: rule });
  throw new GatewayError("flow_refused", explain(name, { rule }), { rule });
}

/** Called before a call leaves. It gives what keeps the fields of its result, if a query takes any. */
export async function fieldKeeperOf(
  { name, caller, headers, session }: ToolRequest,
  { label, resultLabel, revocations }: CheckedCall,
  { fields, state }: Pick<BrokerParts, "fields" | "state">,
): Promise<((result: CallToolResult) => Promise<void>) | undefined> {
  const slots = caller.tools ? slotsOf(caller.tools, name) : [];
  if (slots.length === 0) return undefined;
  const { tenant } = caller.identity;
  const holder = { tenant, session: session.name };
  await fields.forgetReleased(holder, slots, revocations);
  const narrowing = { session: sessionOf(headers), endUsers: session.endUsers };
  const stamp = purgeStampOf(revocations, caller.identity, narrowing);
  return async (result) => {
    // The planner may have seen private text since the call left, and changed what the tool read.
    const latest = (await session.label(undefined)) ?? UNRESTRICTED;
    const seen = join(label, latest, resultLabel);
    await fields.keep(holder, slots, result, { label: seen, stamp, revocations });
    // A purge that came during the call has found nothing to delete.
    const now = await revocationsOf(state);
    if (isPurged(now, tenant, stamp)) await fields.deletePurged(tenant, now);
  };
}
