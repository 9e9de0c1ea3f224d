import { type DomainPattern, tagOf } from "../../../kvcache/purge.ts";
import type { ReplicaPurge } from "../../fleet/fleet.ts";
import { withPurge } from "../../state/revocations.ts";
import type { Deployment } from "../deployment.ts";
import { type PurgeTarget, reachOf, writersOf } from "./purge-reach.ts";

export interface PurgeReply {
  readonly schemaVersion: 1;
  readonly tenant: string;
  /** False if no key or issuer can speak for the target: it was removed, or is misspelt. */
  readonly isKnown: boolean;
  readonly rotated: readonly DomainPattern[];
  readonly replicas: readonly ReplicaPurge[];
}

/** Resolves once no request on any gateway can be given a purged domain. */
export async function purge(target: PurgeTarget, deployment: Deployment): Promise<PurgeReply> {
  const { keyring, state, fleet } = deployment;
  const { tenant } = target;
  const writers = writersOf(target, keyring.everyone);
  const rotated = reachOf(target, writers);
  const tags = rotated.map(tagOf);
  const { revision } = await state.commit((record) => withPurge(record, tenant, tags));
  const replicas = await fleet.purge({ tenant, tags, revision });
  await Promise.all([deployment.broker?.deletePurged(tenant), deployment.prefixes.catchUp()]);
  return { schemaVersion: 1, tenant, isKnown: writers.length > 0, rotated, replicas };
}
