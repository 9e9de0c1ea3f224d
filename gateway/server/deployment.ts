import type { Config } from "../../proto/config/config.ts";
import type { Limits } from "../../proto/config/limits.ts";
import { isValkeyUrl } from "../../proto/config/schema.ts";
import { createLogger, type Logger } from "../core/log.ts";
import { Fleet, type FleetContext } from "../fleet/fleet.ts";
import { Validation } from "../guards/reader/validation.ts";
import { Keyring } from "../identity/keyring.ts";
import { PublicPrompts } from "../isolation/public-prompts.ts";
import { ServerHistories } from "../isolation/sealing/server-history.ts";
import { ByteBudget } from "../limits/byte-budget.ts";
import type { Admission } from "../limits/permit.ts";
import { Places } from "../limits/places.ts";
import { Rates } from "../limits/rates.ts";
import { LeasedState } from "../state/leased-state.ts";
import { openStore } from "../state/open-store.ts";
import { storedSecret } from "../state/secret.ts";
import { Witness } from "../state/witness.ts";
import { DecisionLog } from "../telemetry/decision-log.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { TraceWriter } from "../telemetry/trace-writer.ts";
import { followPurges } from "./admin/purge.ts";
import { OpenRequests } from "./http/open-requests.ts";

/** The parts of a gateway that outlive any one request. A reload replaces the first three. */
export interface Deployment {
  keyring: Keyring;
  publicPrompts: PublicPrompts;
  adminKey: string | undefined;
  readonly secret: string;
  readonly limits: Limits;
  readonly fleet: Fleet;
  readonly histories: ServerHistories;
  readonly openRequests: OpenRequests;
  readonly admission: Admission;
  readonly state: LeasedState;
  readonly validation: Validation;
  readonly decisions: DecisionLog;
  readonly metrics: Metrics;
  readonly trace: TraceWriter | undefined;
  readonly log: Logger;
}

type Basics = Pick<Deployment, "secret" | "keyring" | "publicPrompts" | "histories" | "log">;

/** Builds the parts. No engine is contacted until the fleet is started. */
export async function assemble(config: Config, log: Logger): Promise<Deployment> {
  const { limits, admin, decisionLog } = config;
  const secret = config.secret ?? storedSecret(config.state);
  const keyring = new Keyring(config, log);
  const basics = {
    secret,
    keyring,
    publicPrompts: new PublicPrompts(secret, config.publicPrompts),
    histories: new ServerHistories(),
    log,
  };
  const fleet = new Fleet(config.models, fleetContextOf(basics, config));
  const decisions = new DecisionLog(decisionLog ? createLogger("info", decisionLog) : log);
  const trace = config.trace && new TraceWriter(config.trace, log);

  const witness = new Witness(config.witness, log);
  const store = await openStore(config, log);
  const state = new LeasedState(store, {
    canPurge: admin !== undefined || isValkeyUrl(config.state),
    witness,
    onForeignChange: (record, before) => followPurges(fleet, record, before),
    log,
  });
  const admission = {
    places: new Places(limits),
    rates: new Rates(limits, store.draw),
    buffers: new ByteBudget(limits),
  };
  return {
    ...basics,
    adminKey: admin?.key,
    limits,
    fleet,
    openRequests: new OpenRequests(),
    admission,
    state,
    validation: new Validation(),
    decisions,
    metrics: new Metrics({ fleet, admission, state }),
    trace,
  };
}

export function fleetContextOf(basics: Basics, { limits, dns }: Config): FleetContext {
  const { secret, keyring, publicPrompts, histories, log } = basics;
  const callers = keyring.roster;
  return { secret, prompts: publicPrompts.all, callers, histories, limits, dns, log };
}

export async function dismantle({ fleet, state, validation, trace }: Deployment): Promise<void> {
  await Promise.all([fleet.close(), state.close(), validation.close(), trace?.flushed()]);
}
