// One more thread that serves callers. To the state store and the engines, it is another gateway.
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import type { Config } from "../../../proto/config/config.ts";
import { messageOf } from "../../../proto/input/input-error.ts";
import { answerCalls, Calls } from "../../../proto/threads/calls.ts";
import { createLogger, relayLogs } from "../../core/log.ts";
import { type CommonMemory, SharedCommons } from "../../limits/threads/shared-commons.ts";
import { queuesAt, type TicketDesk } from "../../limits/threads/tickets.ts";
import { threadFactsOf } from "../admin/status/thread-facts.ts";
import { callerApp } from "../caller-routes.ts";
import { configOrThrow } from "../config-loader.ts";
import type { ConfigOutcome } from "../config-thread.ts";
import { assemble, dismantle } from "../deployment.ts";
import { type Listener, listen } from "../http/listener.ts";
import { KeysWatcher } from "../keys-watcher.ts";
import { Reloader } from "../reloader.ts";
import { copyOfSocket } from "./socket-copy.ts";

export interface ThreadSettings {
  readonly number: number;
  readonly config: Config;
  readonly memory: CommonMemory;
  /** Of the callers' listener. */
  readonly descriptor: number;
  readonly orders: MessagePort;
  readonly desk: MessagePort;
}

const { number, config, memory, descriptor, ...ports }: ThreadSettings = workerData;
const flushLogs = relayLogs((batch) => parentPort?.postMessage(batch));
const commons = new SharedCommons(memory, queuesAt(new Calls<TicketDesk>(ports.desk)));
const deployment = await assemble(config, createLogger(config.logLevel), { commons, number });
const { fleet, openRequests, limits, accounting } = deployment;
const keysWatcher = new KeysWatcher(deployment);
let listener: Listener | undefined;
const reloader = new Reloader(deployment, keysWatcher, ({ tls }) =>
  listener?.renewCertificate(tls),
);

await deployment.state.start();
accounting?.start();
keysWatcher.follow();

/** It takes connections only after its first checks. Until then, the main thread answers alone. */
async function start(): Promise<boolean> {
  await Promise.all([fleet.start(), deployment.prefixes.start()]);
  if (openRequests.isDraining) return false;
  const socket = await copyOfSocket(descriptor);
  const tls = config.tls && (deployment.config.tls ?? config.tls);
  listener = await listen(callerApp(deployment), { ...config, tls, socket, commons }, limits);
  return fleet.isReady;
}

const orders = {
  /** Whether some model can serve, or else why the thread cannot start. */
  start: () => start().catch(messageOf),
  reload: (outcome: ConfigOutcome) => reloader.request(() => configOrThrow(outcome)),
  metrics: () => deployment.metrics.snapshot(),
  facts: () => threadFactsOf(deployment),
  storeUsage: () => accounting?.ledger.flush(),
  drain: () => openRequests.drain(limits),
  async close(): Promise<void> {
    await Promise.all([dismantle(deployment), keysWatcher.stop(), listener?.close()]);
    flushLogs();
  },
};

export type Orders = typeof orders;

answerCalls(ports.orders, orders);
