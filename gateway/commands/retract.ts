import { InputError } from "../../proto/input/input-error.ts";
import type { Retraction, RetractReply } from "../server/admin/retract.ts";
import { type AdminFlags, callAdmin } from "./admin-client.ts";
import { describeReplica } from "./purge.ts";

type RetractFlags = AdminFlags & Partial<Retraction> & { readonly acknowledge?: boolean };

/** `kvfence retract`. */
export async function runRetract(flags: RetractFlags): Promise<void> {
  if (flags.acknowledge) {
    const reply = await callAdmin("acknowledge", {}, flags);
    console.log(flags.json ? JSON.stringify(reply) : "Labelled requests are served again.");
    return;
  }
  const { tenant, source, version } = flags;
  if (tenant === undefined || source === undefined) {
    throw new InputError("give --tenant and --source, or --acknowledge");
  }
  const reply = await callAdmin<RetractReply>("retract", { tenant, source, version }, flags);
  if (!reply.isKnown) process.exitCode = 1;
  console.log(flags.json ? JSON.stringify(reply) : describe(reply));
}

function describe({ tenant, source, version, replicas, isKnown, isInDoubt }: RetractReply): string {
  const versions = version === undefined ? "every version" : `version ${JSON.stringify(version)}`;
  const lines = [
    `Retracted ${versions} of ${JSON.stringify(source)}, and purged the tenant ${JSON.stringify(tenant)}.`,
    ...replicas.map(describeReplica),
  ];
  if (!isKnown) lines.push("No key or issuer speaks for this tenant. Check its spelling.");
  if (isInDoubt)
    lines.push("Once every lost retraction is back, run kvfence retract --acknowledge.");
  return lines.join("\n");
}
