import { z } from "zod";
import { tagOf } from "../../../kvcache/purge.ts";
import { name } from "../../../proto/config/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ReplicaPurge } from "../../fleet/fleet.ts";
import { labelName, sourceVersion } from "../../guards/flow/wire.ts";
import { withRetraction } from "../../state/retractions.ts";
import { nextRevision, withPurge } from "../../state/revocations.ts";
import type { Deployment } from "../deployment.ts";
import { writersOf } from "./purge-reach.ts";

/** Strict, since a misspelt or null version would retract them all, for good. */
export const retractionSchema = z.strictObject(
  { tenant: name, source: labelName, version: sourceVersion.optional() },
  "expected tenant, source, and perhaps version",
);

export type Retraction = z.output<typeof retractionSchema>;

export interface RetractReply extends Retraction {
  readonly schemaVersion: 1;
  /** False if no key or issuer can speak for the tenant. */
  readonly isKnown: boolean;
  /** Labelled requests are refused until the operator acknowledges a possible loss. */
  readonly isInDoubt: boolean;
  readonly purged: "tenant";
  readonly replicas: readonly ReplicaPurge[];
}

/** No record says which domains saw a source, so all of the tenant's are purged, in the same write. */
export async function retract(target: Retraction, deployment: Deployment): Promise<RetractReply> {
  const { state, fleet, keyring } = deployment;
  const { tenant, source, version } = target;
  if (!state.isDurable) {
    throw new GatewayError(
      "state_unavailable",
      "The state folder cannot be written, so cannot keep it.",
    );
  }
  const tags = [tagOf({})];
  const { revision, isInDoubt } = await state.commit((record) =>
    withPurge(withRetraction(record, tenant, { id: source, version }), tenant, tags),
  );
  const replicas = await fleet.purge({ tenant, tags, revision });
  await Promise.all([deployment.broker?.deletePurged(tenant), deployment.prefixes.catchUp()]);
  const isKnown = writersOf({ tenant }, keyring.everyone).length > 0;
  return { schemaVersion: 1, ...target, isKnown, isInDoubt, purged: "tenant", replicas };
}

/** The operator vouches that the record has every retraction that it should. */
export async function acknowledge({ state }: Deployment): Promise<object> {
  await state.commit((record) => ({ ...record, revision: nextRevision(record), isInDoubt: false }));
  return { schemaVersion: 1, isInDoubt: false };
}
