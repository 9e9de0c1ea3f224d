import type { Address } from "../../proto/address.ts";
import { loadConfig } from "../../proto/config/load.ts";
import { stopRequested } from "../../proto/stop-signal.ts";
import { startGateway } from "../gateway.ts";
import { demo } from "./demo.ts";

export interface ServeFlags {
  readonly config?: string;
  readonly source?: string;
  readonly listen?: Address;
}

/** `kvfence serve`. */
export async function runServe(flags: ServeFlags): Promise<void> {
  const { config, instructions } =
    flags.config === undefined
      ? demo(flags.source)
      : { config: loadConfig(flags.config), instructions: undefined };
  const stopped = stopRequested();
  const gateway = await startGateway({ ...config, listen: flags.listen ?? config.listen });
  try {
    console.log(`kvfence is listening on ${gateway.url}`);
    if (gateway.adminUrl) console.log(`Its admin listener is on ${gateway.adminUrl}`);

    const isReady = await Promise.race([gateway.started, stopped]);
    if (isReady === undefined) return;
    console.log(isReady ? "Ready." : "No model can serve yet; the log says why. Still trying.");
    if (instructions) console.log(instructions(gateway.url));
    await stopped;
  } finally {
    await gateway.close();
  }
}
