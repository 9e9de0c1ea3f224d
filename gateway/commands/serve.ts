import { setFlagsFromString } from "node:v8";
import type { Config } from "../../proto/config/config.ts";
import { loadConfig } from "../../proto/config/load.ts";
import type { Address } from "../../proto/input/address.ts";
import { forceExitAfter, stopRequested } from "../../proto/support/stop-signal.ts";
import { closeLogs } from "../core/log.ts";
import { loadInThread } from "../server/config-loader.ts";
import { type Gateway, startGateway } from "../server/gateway.ts";
import { demo } from "./demo.ts";

/** Only a write that never returns, as to a trace on a lost network disk, keeps the process this long. */
const EXIT_GRACE_MS = 20_000;
const BLOCKED_LOG_GRACE_MS = 1000;

export interface ServeFlags {
  readonly config?: string;
  readonly source?: string;
  readonly listen?: Address;
}

/** `kvfence serve`. */
export async function runServe(flags: ServeFlags): Promise<void> {
  // After a burst, V8 takes some of a request's objects for long-lived, and makes them in old space
  // from then on. They keep the whole request from being freed cheaply. Without this flag, collection
  // takes twice as long, and a small request under load 9% more CPU time.
  setFlagsFromString("--no-allocation-site-pretenuring");
  const { config, instructions } =
    flags.config === undefined
      ? demo(flags.source)
      : { config: loadConfig(flags.config), instructions: undefined };
  const stopped = stopRequested();
  const withFlags = (read: Config): Config => ({ ...read, listen: flags.listen ?? read.listen });
  const starting = startGateway(withFlags(config));
  const file = flags.config;
  if (file !== undefined) {
    const reload = (started: Gateway): Promise<void> =>
      started.reload((inForce) => loadInThread(file, inForce).then(withFlags));
    process.on("SIGHUP", () => starting.then(reload, () => {}));
  }
  let gateway: Gateway | undefined;
  try {
    gateway = await starting;
    console.log(`kvfence is listening on ${gateway.url}`);
    if (gateway.adminUrl) console.log(`Its admin listener is on ${gateway.adminUrl}`);

    const isReady = await Promise.race([gateway.started, gateway.failed, stopped]);
    if (isReady === undefined) return;
    console.log(isReady ? "Ready." : "No model can serve yet; the log says why. Still trying.");
    if (instructions) console.log(instructions(gateway.url));
    await Promise.race([gateway.failed, stopped]);
  } finally {
    const { drainDelayMs, drainTimeoutMs } = config.limits;
    const deadlineMs = performance.now() + drainDelayMs + drainTimeoutMs;
    await gateway?.close();
    forceExitAfter((await closeLogs(deadlineMs)) ? EXIT_GRACE_MS : BLOCKED_LOG_GRACE_MS);
  }
}
