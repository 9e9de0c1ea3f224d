import type { EmbeddedModel, WorkerModel } from "../../../proto/config/models.ts";
import { readTextFile } from "../../../proto/text-file.ts";
import type { Engine } from "../../fleet/replica.ts";
import { Budgets } from "../../isolation/budgets.ts";
import type { EngineContext } from "../context.ts";
import { remoteConnection, type WorkerConnection } from "./connection.ts";
import { WorkerReplica } from "./replica.ts";
import { Supervisor } from "./supervisor.ts";
import { checkWorkerSupport, WORKER_EXTRA_FIELDS } from "./translation.ts";

/** The engines `embedded` and `worker`, which differ only in who starts the process. */
export function workerEngine(entry: EmbeddedModel | WorkerModel, context: EngineContext): Engine {
  const budgets = new Budgets(context.secret, entry.budgets, context.callers);
  const connections =
    entry.engine === "embedded" ? [new Supervisor(entry, context.log)] : remoteConnections(entry);
  return {
    replicas: connections.map(
      (connection) => new WorkerReplica(connection, entry, budgets, context),
    ),
    allowedFields: WORKER_EXTRA_FIELDS,
    checkSupport: checkWorkerSupport,
  };
}

function remoteConnections({ urls, token, caFile }: WorkerModel): WorkerConnection[] {
  const certificateAuthority = caFile === undefined ? undefined : Buffer.from(readTextFile(caFile));
  return urls.map(({ url }) => remoteConnection({ url, token, certificateAuthority }));
}
