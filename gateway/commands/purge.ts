import type { DomainPattern } from "../../kvcache/purge.ts";
import type { ReplicaPurge } from "../fleet/fleet.ts";
import type { PurgeReply } from "../server/admin/purge.ts";
import type { PurgeTarget } from "../server/admin/purge-reach.ts";
import { type AdminFlags, callAdmin } from "./admin-client.ts";

/** `kvfence purge`. */
export async function runPurge(flags: AdminFlags & PurgeTarget): Promise<void> {
  const { tenant, user, endUser, session } = flags;
  const reply = await callAdmin<PurgeReply>("purge", { tenant, user, endUser, session }, flags);
  if (!reply.isKnown) process.exitCode = 1;
  if (flags.json) {
    console.log(JSON.stringify(reply));
    return;
  }
  console.log(`Purged, in the tenant ${JSON.stringify(tenant)}:`);
  for (const pattern of reply.rotated) console.log(`  ${describePattern(pattern)}`);
  for (const replica of reply.replicas) console.log(describeReplica(replica));
  if (!reply.isKnown) console.log("No key or issuer speaks for this target. Check its spelling.");
}

function describePattern(pattern: DomainPattern): string {
  const fields = Object.entries(pattern).map(([key, value]) => `${key} ${JSON.stringify(value)}`);
  return fields.length === 0 ? "every domain" : `every domain with ${fields.join(" and ")}`;
}

export function describeReplica({ model, replica, state, freedBlocks }: ReplicaPurge): string {
  const outcome =
    state === "freed"
      ? `${freedBlocks} blocks freed`
      : "the old entries are unreachable, and left to be evicted";
  return `${model} on ${replica}: ${outcome}`;
}
