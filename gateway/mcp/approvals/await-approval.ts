import type { Signal } from "../../core/cancellation.ts";
import { sleep } from "../../core/clock.ts";
import { rejection } from "../notices.ts";
import type { BrokerParts } from "../parts.ts";
import type { Approval } from "./approvals.ts";
import { credentialIdOf, mayDecide } from "./authority.ts";

export const POLL_INTERVAL_MS = 400;

export type WaitingParts = Pick<BrokerParts, "approvals" | "clock" | "latest">;

/** Waits a while for a decision. Resolves only if this request has had the one use of an approval. */
export async function awaitApproval(
  asked: Approval,
  signal: Signal,
  { approvals, clock, latest }: WaitingParts,
  onUsed: (approval: Approval) => void,
): Promise<Approval> {
  const deadlineMs = clock.nowMs() + latest.config.mcp.approvalWaitMs;
  let approval: Approval | undefined = asked;
  while (approval?.state === "pending") {
    const leftMs = deadlineMs - clock.nowMs();
    if (leftMs > 0) await sleep(clock, Math.min(POLL_INTERVAL_MS, leftMs), signal);
    if (leftMs <= 0 || signal.aborted) throw rejection("approval_pending");
    approval = await approvals.reread(asked);
  }
  if (approval?.state === "denied") throw rejection("approval_denied");
  if (approval?.state !== "approved") throw rejection("approval_used");

  signal.throwIfAborted();
  await approvals.use(approval, onUsed);
  if (!hasAuthorityStill(approval, latest)) throw rejection("approval_void");
  return approval;
}

/** A key can be looked up again. A token is not kept, so only its issuer can. */
function hasAuthorityStill(
  { approver, action }: Approval,
  { config, keyring }: WaitingParts["latest"],
): boolean {
  if (approver?.issuer !== undefined) return Object.hasOwn(config.issuers, approver.issuer);
  return keyring.roster.some(
    (holder) =>
      holder.identity.user === approver?.user &&
      credentialIdOf(holder) === approver?.credential &&
      Date.now() < (holder.expiresAtMs ?? Infinity) &&
      mayDecide(holder, action, config.policies),
  );
}
