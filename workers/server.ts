import { promisify } from "node:util";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { HealthImplementation } from "grpc-health-check";
import { type Address, formatAddress } from "../proto/input/address.ts";
import { messageOf } from "../proto/input/input-error.ts";
import { MAX_MESSAGE_BYTES, WORKER_SERVICE_NAME, WorkerService } from "../proto/worker/service.ts";
import type { WorkerSettings } from "../proto/worker/settings.ts";
import { grpcHandlers } from "./grpc-handlers.ts";
import { halt } from "./halt.ts";
import { Worker } from "./worker.ts";

const DRAIN_MS = 30_000;

export interface ServerOptions {
  readonly settings: WorkerSettings;
  readonly listen: Address;
  readonly token: string;
  readonly tls?: { readonly certificate: Buffer; readonly key: Buffer };
}

export interface RunningWorker {
  readonly address: Address;
  /** Lets accepted requests finish for up to `drainMs`, then cancels the rest. */
  close(drainMs?: number): Promise<void>;
}

/** Loads the model, then listens. */
export async function startWorker(options: ServerOptions): Promise<RunningWorker> {
  const { settings, listen, token, tls } = options;
  const worker = await Worker.start(settings);
  const inFlight = new Set<Promise<unknown>>();
  const health = new HealthImplementation({ "": "SERVING", [WORKER_SERVICE_NAME]: "SERVING" });
  const server = new Server({
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    // Finds gateways that vanished without closing, and frees their requests.
    "grpc.keepalive_time_ms": 30_000,
  });
  server.addService(
    WorkerService.service,
    grpcHandlers({ worker, token, inFlight, onBroken: halt }),
  );
  health.addToServer(server);

  const credentials = tls
    ? ServerCredentials.createSsl(null, [{ cert_chain: tls.certificate, private_key: tls.key }])
    : ServerCredentials.createInsecure();
  const bind = promisify(server.bindAsync.bind(server));
  const port = await bind(formatAddress(listen), credentials).catch(async (error) => {
    await worker.close();
    throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(error)}`);
  });

  return {
    address: { host: listen.host, port },
    async close(drainMs = DRAIN_MS) {
      for (const service of ["", WORKER_SERVICE_NAME]) health.setStatus(service, "NOT_SERVING");
      const deadline = setTimeout(() => server.forceShutdown(), drainMs);
      await new Promise((resolve) => server.tryShutdown(resolve));
      clearTimeout(deadline);
      await Promise.all(inFlight);
      await worker.close();
    },
  };
}
