import type { Limits } from "../../../proto/config/limits.ts";
import type { Send } from "../../fleet/route.ts";
import type { ByteAccount } from "../../limits/byte-budget.ts";
import { HeldReply } from "../../limits/held-reply.ts";
import type { Contract } from "../reader/contract.ts";
import type { FlowGuard } from "./guard.ts";
import { plannerEvents } from "./planner-reply.ts";

interface Guarding {
  readonly guard: FlowGuard | undefined;
  readonly contract: Contract | undefined;
  readonly limits: Limits;
  readonly permit: ByteAccount;
}

/** Has the guard, if there is one, check a reader's object or a planner's calls. */
export function guarded({ guard, contract, limits, permit }: Guarding, send: Send): Send {
  if (guard === undefined) return send;
  return async (job) => {
    const events = await send(job);
    if (contract) return guard.readerEvents(events, contract);
    return plannerEvents(events, { guard, job, send, size: new HeldReply(limits, permit) });
  };
}
