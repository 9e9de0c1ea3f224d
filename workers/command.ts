import { createSecureContext } from "node:tls";
import { type Address, formatAddress } from "../proto/input/address.ts";
import { InputError } from "../proto/input/input-error.ts";
import { readTextFile } from "../proto/input/text-file.ts";
import { stopRequested } from "../proto/support/stop-signal.ts";
import {
  TINY_NOTICE,
  TINY_SOURCE,
  type WorkerSettings,
  workerSettingsSchema,
  workerTokenSchema,
} from "../proto/worker/settings.ts";
import { type ServerOptions, startWorker } from "./server.ts";

export interface WorkerFlags extends Partial<WorkerSettings> {
  readonly listen: Address;
  readonly token?: string;
  readonly tlsCert?: string;
  readonly tlsKey?: string;
}

/** `kvfence worker`. */
export async function runWorker(flags: WorkerFlags): Promise<void> {
  const { listen, token: givenToken, tlsCert, tlsKey, ...given } = flags;
  const token = workerTokenSchema.safeParse(givenToken).data;
  if (token === undefined) {
    throw new InputError(
      "a worker needs a token of at least 16 visible ASCII characters: set KVFENCE_WORKER_TOKEN, " +
        "and give the gateway the same value as the model's `token`",
    );
  }
  const settings = workerSettingsSchema.parse(given);
  if (settings.lanes === 0 && settings.laneSlotMs !== undefined) {
    throw new InputError("--lane-slot-ms needs --lanes");
  }
  const tls = readTls(tlsCert, tlsKey);
  const worker = await startWorker({ settings, listen, token, tls });

  const url = `${tls ? "grpcs" : "grpc"}://${formatAddress(worker.address)}`;
  console.log(`kvfence worker is serving ${settings.source} on ${url}`);
  if (settings.source === TINY_SOURCE) console.log(TINY_NOTICE);
  await stopRequested();
  await worker.close();
}

function readTls(certificatePath?: string, keyPath?: string): ServerOptions["tls"] {
  if (certificatePath === undefined && keyPath === undefined) return undefined;
  if (certificatePath === undefined || keyPath === undefined) {
    throw new InputError("--tls-cert and --tls-key go together");
  }
  const certificate = Buffer.from(readTextFile(certificatePath));
  const key = Buffer.from(readTextFile(keyPath));
  try {
    createSecureContext({ cert: certificate, key });
  } catch {
    throw new InputError(`${certificatePath} and ${keyPath} are not a PEM certificate and its key`);
  }
  return { certificate, key };
}
