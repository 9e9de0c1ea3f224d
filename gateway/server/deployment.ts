import type { Config } from "../../proto/config/config.ts";
import type { Limits } from "../../proto/config/limits.ts";
import { isHttpModel } from "../../proto/config/models.ts";
import { isValkeyUrl } from "../../proto/config/schema.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { type Clock, SYSTEM_CLOCK } from "../core/clock.ts";
import { createLogger, type Logger } from "../core/log.ts";
import { httpEngine } from "../engines/http/engine.ts";
import { ContextRooms } from "../engines/http/wire/room/context-rooms.ts";
import { workerEngine } from "../engines/worker/engine.ts";
import { type EngineFactory, Fleet, type FleetContext } from "../fleet/fleet.ts";
import { Endorsements } from "../guards/endorsement/endorsements.ts";
import { Validation } from "../guards/reader/validation.ts";
import { OpenReads } from "../guards/resources/open-reads.ts";
import type { StoreParts } from "../guards/resources/store-flow.ts";
import { WrittenLabels } from "../guards/resources/written-labels.ts";
import { SessionLabels } from "../guards/sessions/session-labels.ts";
import { Keyring } from "../identity/keyring.ts";
import { JobFactory } from "../isolation/job.ts";
import { publicPromptsOf } from "../isolation/public-prompts.ts";
import { ServerHistories } from "../isolation/server-history.ts";
import { ByteBudget } from "../limits/byte-budget.ts";
import { type Commons, ONE_THREAD } from "../limits/commons.ts";
import { LargeBodies } from "../limits/large-bodies.ts";
import type { Resources } from "../limits/permit.ts";
import { Places } from "../limits/places.ts";
import { Rates } from "../limits/rates.ts";
import type { Broker } from "../mcp/broker.ts";
import { Overruns } from "../padding/overruns.ts";
import { secureRandom } from "../padding/random.ts";
import { LeasedState } from "../state/leased-state.ts";
import { openTriedStore } from "../state/open-store.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { storedSecret } from "../state/secret.ts";
import type { Store } from "../state/store.ts";
import { Witness } from "../state/witness.ts";
import { DecisionLog } from "../telemetry/decision-log.ts";
import { Metrics } from "../telemetry/metrics.ts";
import { openTracing } from "../telemetry/open-tracing.ts";
import { TraceWriter } from "../telemetry/trace-writer.ts";
import type { Tracing } from "../telemetry/tracing.ts";
import { Accounting } from "../usage/accounting.ts";
import { OpenRequests } from "./http/open-requests.ts";
import { PrefixRegistry } from "./prefixes/registry.ts";
import { StoredResponses } from "./responses/stored-responses.ts";

/** What it takes to know a fleet's callers and prompts. A reload replaces the keyring. */
export interface FleetInputs {
  keyring: Keyring;
  readonly jobs: JobFactory;
  readonly secret: string;
  readonly histories: ServerHistories;
  readonly rooms: ContextRooms;
  readonly clock: Clock;
  readonly log: Logger;
  readonly commons: Commons;
}

/** What is wrong with the files that the operator has written. */
export interface ConfigProblems {
  warnings: readonly string[];
  /** Those that a keys file has left with no caller. */
  idleLimits: readonly string[];
  reload: string | undefined;
  keysFile: string | undefined;
  keysFileLines: readonly number[];
}

/** The parts of a gateway that outlive any one request. Nothing outside `server/` is given it whole. */
export interface Deployment extends FleetInputs {
  /** The latest that was taken up. Some of its settings count only from a restart. */
  config: Config;
  readonly problems: ConfigProblems;
  readonly accounting: Accounting | undefined;
  readonly tracing: Tracing | undefined;
  readonly limits: Limits;
  readonly fleet: Fleet;
  readonly openRequests: OpenRequests;
  readonly resources: Resources;
  readonly state: LeasedState;
  readonly records: RecordStore | undefined;
  readonly prefixes: PrefixRegistry;
  readonly responses: StoredResponses | undefined;
  /** Only with `mcpServers`. */
  broker?: Broker;
  readonly sessions: SessionLabels;
  readonly stores: StoreParts;
  readonly endorsements: Endorsements;
  readonly overruns: Overruns;
  readonly validation: Validation;
  readonly decisions: DecisionLog;
  readonly metrics: Metrics;
  readonly trace: TraceWriter | undefined;
  readonly random: () => number;
}

/** What a simulation puts in place of the real world. */
export interface Substitutes {
  readonly clock?: Clock;
  readonly engineFor?: EngineFactory;
  readonly store?: Store;
  readonly random?: () => number;
  readonly tracingFor?: typeof openTracing;
}

/** For a gateway that serves on several threads. The main one has no number. */
export interface ThreadPart {
  readonly commons?: Commons;
  readonly number?: number;
}

export const realEngineFor: EngineFactory = (entry, modelName) =>
  isHttpModel(entry) ? httpEngine(entry, modelName) : workerEngine(entry);

/** Builds the parts. No engine is contacted until the fleet is started. */
export async function assemble(
  config: Config,
  wholeLog: Logger,
  {
    clock = SYSTEM_CLOCK,
    engineFor = realEngineFor,
    store: given,
    random = secureRandom,
    tracingFor = openTracing,
    commons = ONE_THREAD,
    number,
  }: Substitutes & ThreadPart = {},
): Promise<Deployment> {
  const log = number === undefined ? wholeLog : threadLog(wholeLog, number);
  const { limits, admin, decisionLog } = config;
  const secret = config.secret ?? storedSecret(config.state);
  const inputs = { ...fleetInputsOf(config, secret, log, clock), commons };
  const fleet = new Fleet(config, fleetContextOf(inputs, config), engineFor, inputs.jobs.prefixes);
  const lines = decisionLog ? createLogger("info", decisionLog) : wholeLog;
  const decisions = new DecisionLog(number === undefined ? lines : lines.child({ thread: number }));
  const trace = config.trace && new TraceWriter(config.trace, inputs.secret, log);

  const witness = new Witness(config.witness, log);
  const store = given ?? (await openTriedStore(config, log));
  inputs.histories.keepIn(store, clock);
  const overruns = new Overruns(store.records, clock);
  fleet.board.connect(store.bulletin, (...exposed) => void overruns.add(...exposed));
  inputs.rooms.shareOver(store.bulletin);
  const state = new LeasedState(store, {
    canPurge: admin !== undefined || isValkeyUrl(config.state),
    witness,
    onForeignChange: (record, before) => {
      fleet.followPurges(record, before);
      deployment.prefixes.wake();
    },
    clock,
    log,
  });
  const resources = {
    places: new Places(limits, clock, commons),
    rates: new Rates(limits, store.draw, clock, commons),
    bytes: new ByteBudget(limits, commons),
    largeBodies: new LargeBodies(limits, clock),
  };
  const accounting = accountingFor(config, store, clock, log);
  const tracing = await tracingFor(config.tracing, config.tls ? "https" : "http", log);
  const problems = {
    warnings: [],
    idleLimits: [],
    reload: undefined,
    keysFile: undefined,
    keysFileLines: [],
  };
  const parts = {
    ...inputs,
    config,
    problems,
    accounting,
    tracing,
    limits,
    fleet,
    openRequests: new OpenRequests(),
    resources,
    state,
    records: store.records,
    sessions: new SessionLabels(store.records, limits, clock),
    stores: {
      writtenLabels: new WrittenLabels(store.records, witness, limits, clock),
      openReads: new OpenReads(store.records, limits, clock),
    },
    endorsements: new Endorsements(store.records, clock),
    overruns,
    validation: new Validation(clock),
    decisions,
    metrics: new Metrics(
      { fleet, resources, state, accounting, problems },
      (): Deployment => deployment,
    ),
    trace,
    random,
  };
  const storesResponses = limits.storedResponseBytesPerHour > 0 && store.records !== undefined;
  // A reload changes this very object, so the registry must be given no copy.
  const deployment: Deployment = Object.assign(parts, {
    prefixes: new PrefixRegistry(parts, store.bulletin),
    responses: storesResponses ? new StoredResponses(parts) : undefined,
  });
  return deployment;
}

/** The main thread already tells of all that goes well. */
function threadLog(log: Logger, thread: number): Logger {
  return log.child({ thread }, { level: log.level === "info" ? "warn" : log.level });
}

/** Usage is not counted where nobody could read it, and no budget rests on it. */
function accountingFor(
  { usage, admin, state }: Config,
  store: Store,
  clock: Clock,
  log: Logger,
): Accounting | undefined {
  const hasBudgets = usage.budgets.length > 0;
  if (store.usage === undefined && hasBudgets) {
    throw new InputError(
      "usage.budgets needs a state folder that can be written, or a state server",
    );
  }
  const isWanted = usage.enabled && (admin !== undefined || isValkeyUrl(state) || hasBudgets);
  return isWanted && store.usage ? new Accounting(store.usage, usage, clock, log) : undefined;
}

export function fleetInputsOf(
  config: Config,
  secret: string,
  log: Logger,
  clock: Clock,
): FleetInputs {
  const jobs = new JobFactory(secret, publicPromptsOf(secret, config));
  const keyring = new Keyring(config, log);
  const rooms = new ContextRooms(clock);
  const histories = new ServerHistories();
  return { keyring, jobs, secret, histories, rooms, clock, log, commons: ONE_THREAD };
}

export function fleetContextOf(inputs: FleetInputs, { limits, dns }: Config): FleetContext {
  const { secret, keyring, jobs, histories, rooms, clock, log, commons } = inputs;
  const [prompts, callers] = [jobs.prompts.all, keyring.roster];
  return { secret, prompts, callers, histories, rooms, limits, dns, clock, log, commons };
}

export async function dismantle(deployment: Deployment): Promise<void> {
  const { fleet, state, validation, trace, accounting, tracing, broker } = deployment;
  validation.close();
  const closePrefixes = deployment.prefixes.close();
  deployment.rooms.close();
  // The ledger writes through the state's connection.
  const closeState = accounting?.close().then(() => state.close()) ?? state.close();
  const closeFleet = fleet.close().then(() => deployment.histories.close());
  await Promise.all([
    closePrefixes,
    closeFleet,
    closeState,
    trace?.flush(),
    tracing?.close(),
    broker?.close(),
  ]);
}
