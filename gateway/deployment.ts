import type { Config } from "../proto/config/config.ts";
import type { Limits } from "../proto/config/limits.ts";
import { DecisionLog } from "./decision-log.ts";
import { Fleet } from "./fleet/fleet.ts";
import { OpenRequests } from "./http/open-requests.ts";
import { Keyring } from "./identity/keyring.ts";
import { PublicPrompts } from "./isolation/public-prompts.ts";
import { createLogger, type Logger } from "./log.ts";
import { Metrics } from "./metrics.ts";
import { Validation } from "./reader/validation.ts";
import type { LeasedState } from "./state/leased-state.ts";
import { storedSecret } from "./state/secret.ts";
import { TraceWriter } from "./trace/writer.ts";

/** The parts of a gateway that outlive any one request. */
export interface Deployment {
  readonly secret: string;
  readonly limits: Limits;
  readonly keyring: Keyring;
  readonly publicPrompts: PublicPrompts;
  readonly fleet: Fleet;
  readonly openRequests: OpenRequests;
  readonly state: LeasedState;
  readonly validation: Validation;
  readonly decisions: DecisionLog;
  readonly metrics: Metrics;
  readonly trace: TraceWriter | undefined;
  readonly log: Logger;
}

/** Builds the parts. Nothing is contacted until the fleet is started. */
export function assemble(config: Config, state: LeasedState, log: Logger): Deployment {
  const secret = config.secret ?? storedSecret(config.state);
  const keyring = new Keyring(config, log);
  const publicPrompts = new PublicPrompts(secret, config.publicPrompts);
  const fleet = new Fleet(config, {
    secret,
    prompts: publicPrompts.all,
    callers: keyring.roster,
    log,
  });
  return {
    secret,
    limits: config.limits,
    keyring,
    publicPrompts,
    fleet,
    openRequests: new OpenRequests(),
    state,
    validation: new Validation(),
    decisions: new DecisionLog(config.decisionLog ? createLogger("info", config.decisionLog) : log),
    metrics: new Metrics(fleet),
    trace: config.trace && new TraceWriter(config.trace, log),
    log,
  };
}
