import type { Config } from "../proto/config/config.ts";
import { adminApp } from "./admin/app.ts";
import { followPurges } from "./admin/purge.ts";
import { callerApp } from "./app.ts";
import { assemble } from "./deployment.ts";
import { type Listener, listen } from "./http/listener.ts";
import { createLogger, type Logger } from "./log.ts";
import { openState } from "./state/open-state.ts";
import { configWarnings } from "./warnings.ts";

export interface Gateway {
  readonly url: string;
  readonly adminUrl: string | undefined;
  /**
   * Resolves once every replica has had its first check and warm-up, with whether some model can
   * serve. Rejects if an embedded model cannot be loaded.
   */
  readonly started: Promise<boolean>;
  /** Lets replies in progress finish, within `limits.drainTimeoutMs`. */
  close(): Promise<void>;
}

/** Listens at once, so that `/healthz` answers while models load. */
export async function startGateway(
  config: Config,
  log: Logger = createLogger(config.logLevel),
): Promise<Gateway> {
  const state = await openState(config, log);
  const deployment = assemble(config, state, log);
  const { fleet, openRequests, limits } = deployment;
  state.onForeignChange = (record, before) => followPurges(fleet, record, before);
  for (const warning of configWarnings(config)) log.warn(warning);

  const listeners: Listener[] = [];
  const close = async (): Promise<void> => {
    await openRequests.drain(limits.drainTimeoutMs);
    await deployment.trace?.flushed();
    await Promise.all([
      fleet.close(),
      state.close(),
      deployment.validation.close(),
      ...listeners.map((listener) => listener.close()),
    ]);
  };
  try {
    await state.start();
    const main = await listen(callerApp(deployment), config.listen);
    listeners.push(main);
    const admin =
      config.admin && (await listen(adminApp(deployment, config.admin.key), config.admin.listen));
    if (admin) listeners.push(admin);
    const started = fleet.start().then(() => fleet.isReady);
    return { url: main.url, adminUrl: admin?.url, started, close };
  } catch (error) {
    await close();
    throw error;
  }
}
