import type { Config } from "../proto/config/config.ts";
import type { Limits } from "../proto/config/limits.ts";
import { Fleet } from "./fleet/fleet.ts";
import { OpenRequests } from "./http/open-requests.ts";
import { PublicPrompts } from "./isolation/public-prompts.ts";
import { Keyring } from "./keyring.ts";
import type { Logger } from "./log.ts";
import { Metrics } from "./metrics.ts";
import { storedSecret } from "./state-folder.ts";
import { TraceWriter } from "./trace/writer.ts";

/** The parts of a gateway that outlive any one request. */
export interface Deployment {
  readonly secret: string;
  readonly limits: Limits;
  readonly keyring: Keyring;
  readonly publicPrompts: PublicPrompts;
  readonly fleet: Fleet;
  readonly openRequests: OpenRequests;
  readonly metrics: Metrics;
  readonly trace: TraceWriter | undefined;
  readonly log: Logger;
}

/** Builds the parts. Nothing is contacted until the fleet is started. */
export function assemble(config: Config, log: Logger): Deployment {
  const secret = config.secret ?? storedSecret(config.state);
  const keyring = new Keyring(config);
  const publicPrompts = new PublicPrompts(secret, config.publicPrompts);
  const fleet = new Fleet(config, {
    secret,
    prompts: publicPrompts.all,
    callers: keyring.callers,
    log,
  });
  return {
    secret,
    limits: config.limits,
    keyring,
    publicPrompts,
    fleet,
    openRequests: new OpenRequests(),
    metrics: new Metrics(fleet),
    trace: config.trace && new TraceWriter(config.trace, log),
    log,
  };
}
