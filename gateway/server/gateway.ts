import type { Config } from "../../proto/config/config.ts";
import { createLogger, type Logger } from "../core/log.ts";
import { adminRoutes } from "./admin/routes.ts";
import { callerRoutes } from "./caller-routes.ts";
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
  const deployment = await assemble(config, log);
  const { fleet, openRequests, limits } = deployment;
  await openBroker(deployment).catch(async (error) => {
    await dismantle(deployment);
    throw error;
  });
  const keysWatcher = new KeysWatcher(deployment);
  noteConfigProblems(deployment);

  let main: Listener | undefined;
  let admin: Listener | undefined;
  const close = async (): Promise<void> => {
    await openRequests.drain(limits);
    await Promise.all([dismantle(deployment), keysWatcher.stop(), main?.close(), admin?.close()]);
  };
  // These read their files again, and so can still fail.
  const reloader = new Reloader(deployment, keysWatcher, (next) => {
    main?.renewCertificate(next.tls);
    admin?.renewCertificate(next.admin?.tls);
  });
  const reload: Gateway["reload"] = (load) => reloader.request(load);

  try {
    await deployment.state.start();
    deployment.accounting?.start();
    keysWatcher.follow();
    const corsOrigins = (): readonly string[] | undefined => deployment.config.cors?.origins;
    main = await listen(appOf(callerRoutes(deployment), deployment, corsOrigins), config, limits);
    admin =
      config.admin &&
      (await listen(appOf(adminRoutes(deployment), deployment), config.admin, limits));
    const started = Promise.all([fleet.start(), deployment.prefixes.start()]).then(
      () => fleet.isReady,
    );
    return { url: main.url, adminUrl: admin?.url, started, reload, close };
  } catch (error) {
    await close();
    throw error;
  }
}
