import { z } from "zod";
import type { Identity, Narrowing } from "../../kvcache/domain.ts";
import { tagsOf } from "../../kvcache/purge.ts";
import type { Revocations } from "../state/revocations.ts";

export const purgeStampSchema = z.object({
  generation: z.string().optional(),
  revision: z.number(),
  tags: z.array(z.string()),
});

/** Where a stored thing stands among the purges, so that a later one voids it on every gateway. */
export type PurgeStamp = z.output<typeof purgeStampSchema>;

export function purgeStampOf(
  { generation, revision }: Revocations,
  identity: Identity,
  narrowing: Narrowing,
): PurgeStamp {
  return {
    generation,
    revision,
    tags: tagsOf({ scope: "session", identity, narrowing }),
  };
}

/** Also true once the store may have lost writes, since a new generation then begins. */
export function isPurged(revocations: Revocations, tenant: string, stamp: PurgeStamp): boolean {
  const purges = revocations.purges.get(tenant);
  const isCovered = stamp.tags.some((tag) => (purges?.get(tag) ?? 0) > stamp.revision);
  return isCovered || revocations.generation !== stamp.generation;
}
