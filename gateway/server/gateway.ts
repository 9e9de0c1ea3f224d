import type { Config } from "../../proto/config/config.ts";
import { createLogger, type Logger } from "../core/log.ts";
import { adminRoutes } from "./admin/routes.ts";
import { Onsets } from "./admin/status/onsets.ts";
import { callerApp } from "./caller-routes.ts";
import { threadsFor } from "./cores/threads.ts";
import { assemble, dismantle } from "./deployment.ts";
import { appOf } from "./http/app.ts";
import { type Listener, listen } from "./http/listener.ts";
import { KeysWatcher } from "./keys-watcher.ts";
import { openBroker } from "./open-broker.ts";
import { noteConfigProblems } from "./reload.ts";
import { type LoadConfig, Reloader } from "./reloader.ts";

export interface Gateway {
  readonly url: string;
  readonly adminUrl: string | undefined;
  /**
   * Resolves once every replica has had its first check and warm-up, with whether some model can
   * serve. Rejects if an embedded model cannot be loaded.
   */
  readonly started: Promise<boolean>;
  /** Rejects if one of several threads dies, after which the gateway must be closed. */
  readonly failed: Promise<never>;
  /** Takes up the config that `load` gives, and its keys file. A failure is logged, never thrown. */
  reload(load: LoadConfig): Promise<void>;
  /** Lets replies in progress finish, within `limits.drainTimeoutMs`. */
  close(): Promise<void>;
}

/** Listens at once, so that `/healthz` answers while models load. */
export async function startGateway(
  config: Config,
  log: Logger = createLogger(config.logLevel),
): Promise<Gateway> {
  const threads = threadsFor(config, log);
  const deployment = await assemble(config, log, { commons: threads?.commons });
  const { fleet, openRequests, limits, commons } = deployment;
  await openBroker(deployment).catch(async (error) => {
    await dismantle(deployment);
    throw error;
  });
  const keysWatcher = new KeysWatcher(deployment);
  noteConfigProblems(deployment);

  const onsets = config.admin && new Onsets(deployment);
  let main: Listener | undefined;
  let admin: Listener | undefined;
  const close = async (): Promise<void> => {
    onsets?.close();
    // The other threads wait in this one's queues, so nothing closes until all have drained.
    await Promise.all([openRequests.drain(limits), threads?.drain()]);
    const listeners = [main?.close(), admin?.close()];
    await Promise.all([dismantle(deployment), keysWatcher.stop(), threads?.close(), ...listeners]);
  };
  // These read their files again, and so can still fail.
  const reloader = new Reloader(deployment, keysWatcher, (next) => {
    main?.renewCertificate(next.tls);
    admin?.renewCertificate(next.admin?.tls);
  });
  const reload: Gateway["reload"] = (load) =>
    reloader.request(
      threads ? async (inForce) => threads.reload(Promise.resolve(load(inForce))) : load,
    );

  try {
    await deployment.state.start();
    deployment.accounting?.start();
    keysWatcher.follow();
    main = await listen(callerApp(deployment), { ...config, commons }, limits);
    if (config.admin && onsets) {
      const app = appOf(adminRoutes(deployment, onsets, threads), deployment);
      admin = await listen(app, config.admin, limits);
    }
    const started = Promise.all([
      threads?.start(deployment, main.descriptor) ?? true,
      fleet.start(),
      deployment.prefixes.start(),
    ]).then(([areOthersReady]) => areOthersReady && fleet.isReady);
    const failed = threads?.failed ?? new Promise<never>(() => {});
    return { url: main.url, adminUrl: admin?.url, started, failed, reload, close };
  } catch (error) {
    await close();
    throw error;
  }
}
