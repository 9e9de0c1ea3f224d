import type { EmbeddedModel, WorkerModel } from "../../../proto/config/models.ts";
import { readTextFile } from "../../../proto/input/text-file.ts";
import type { ReplicaContext } from "../context.ts";
import type { Engine } from "../replica.ts";
import { remoteConnection, type WorkerConnection } from "./connection.ts";
import { WorkerReplica } from "./replica.ts";
import { Supervisor } from "./supervisor.ts";
import { WORKER_EXTRA_FIELDS, workerLacks } from "./translation.ts";

/** The engines `embedded` and `worker`, which differ only in who starts the process. */
export function workerEngine(entry: EmbeddedModel | WorkerModel): Engine {
  return {
    replicaAt: (context) => new WorkerReplica(connectionTo(entry, context), entry, context),
    allowedFields: WORKER_EXTRA_FIELDS,
    lacks: workerLacks,
  };
}

function connectionTo(
  entry: EmbeddedModel | WorkerModel,
  { name, hostname, log }: ReplicaContext,
): WorkerConnection {
  if (entry.engine === "embedded")
    return new Supervisor({ ...entry, lanes: entry.lanes.length }, log);
  const { token, caFile } = entry;
  const certificateAuthority = caFile === undefined ? undefined : Buffer.from(readTextFile(caFile));
  return remoteConnection({ url: name, hostname, token, certificateAuthority });
}
