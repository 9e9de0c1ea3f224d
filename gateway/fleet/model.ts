import { isDeepStrictEqual } from "node:util";
import type { ReplicaAddress } from "../../proto/config/fields.ts";
import {
  isHttpModel,
  type ModelEntry,
  pacesLanes,
  splitsPrefill,
  type Task,
} from "../../proto/config/models.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Engine } from "../engines/replica.ts";
import type { Job } from "../isolation/job.ts";
import { ONE_THREAD } from "../limits/commons.ts";
import { Suspects } from "./health/suspects.ts";
import { HitNumbers } from "./hit-numbers.ts";
import type { Picker } from "./picker/picker.ts";
import { Calibration } from "./queues/calibration.ts";
import type { WorkBoard } from "./queues/work-board.ts";
import { EMBEDDED_URL, ReplicaSet } from "./replica-set.ts";
import { retryBudgets } from "./retry-budget.ts";
import { Route, type Routing, type Sender } from "./route.ts";
import { Seating } from "./seating.ts";
import { Prefillers } from "./split/prefillers.ts";

/** One entry of `models`: its engine, its replicas, and how long they take on a cold prompt. */
export class Model {
  readonly name: string;
  readonly members: ReplicaSet;
  /** The gateway keeps its lanes, so every reply waits for a schedule. */
  readonly pacesLanes: boolean;
  readonly hitNumbers: HitNumbers;
  readonly calibration: Calibration;
  readonly seating: Seating;
  /** Its name among a label's readers. A reload cannot change that, and leave old servers under it. */
  readonly recipient: string;
  role: string | undefined;
  /** Requests that have been given this model and have not ended. */
  openRequests = 0;
  #entry: ModelEntry;
  #context: EngineContext;
  readonly #routing: Routing;

  constructor(
    readonly engine: Engine,
    entry: ModelEntry,
    board: WorkBoard,
    context: EngineContext,
  ) {
    const { secret, limits, clock, commons = ONE_THREAD } = context;
    this.members = new ReplicaSet(engine, addressesOf(entry), board, context);
    this.calibration = new Calibration(this.members, entry, board, context);
    const onNarrowed = (): void => this.follow(this.#context);
    this.hitNumbers = new HitNumbers({ members: this.members, entry, board, onNarrowed }, context);
    this.#context = context;
    this.pacesLanes = pacesLanes(entry);
    this.recipient = entry.recipient ?? context.modelName;
    this.name = context.modelName;
    this.role = entry.role;
    this.#entry = entry;
    const replicasOf: Routing["replicasOf"] = (tenant) => this.members.loadsFor(tenant);
    const { lanes } = entry;
    this.#routing = {
      secret,
      modelName: this.name,
      limits,
      clock,
      retriesOf: retryBudgets(),
      suspects: new Suspects(clock),
      lanes,
      board,
      replicasOf,
    };
    this.seating = new Seating({ ...this.#routing, members: this.members, commons });
    if (splitsPrefill(entry))
      this.#routing.prefillers = new Prefillers(this.members, board, context);
  }

  get engineName(): string {
    return this.#entry.engine;
  }

  /** The tenants that have a lane of their own. */
  get lanes(): readonly string[] {
    return this.#entry.lanes;
  }

  get picker(): Picker | undefined {
    return this.#routing.picker;
  }

  get task(): Task {
    return "task" in this.#entry ? this.#entry.task : "generate";
  }

  get canServe(): boolean {
    return this.members.decoders.some(({ isReady }) => isReady);
  }

  /** The config's figure, or else the least that any replica has given. */
  get contextTokens(): number | undefined {
    const known = this.members.decoders.flatMap(({ contextTokens }) => contextTokens ?? []);
    const stated = "contextTokens" in this.#entry ? this.#entry.contextTokens : undefined;
    return stated ?? (known.length > 0 ? Math.min(...known) : undefined);
  }

  /** Resolves once every replica has had its first check, and cold times are measured if needed. */
  async start(): Promise<void> {
    const entry = this.#entry;
    if (isHttpModel(entry) && entry.picker !== undefined) {
      const { Picker } = await import("./picker/picker.ts");
      this.#routing.picker = new Picker(entry.picker, entry, this.#context);
    }
    await this.members.start();
    await this.hitNumbers.start();
    await this.calibration.start();
  }

  /** Takes what it can from a reloaded entry. False if the rest needs a new model. */
  update(entry: ModelEntry, context: EngineContext): boolean {
    const changeable = {
      urls: undefined,
      role: undefined,
      aliases: undefined,
      fallback: undefined,
      prices: undefined,
    };
    const fits =
      isDeepStrictEqual({ ...entry, ...changeable }, { ...this.#entry, ...changeable }) &&
      splitsPrefill(entry) === splitsPrefill(this.#entry);
    this.role = entry.role;
    if (fits) this.#entry = entry;
    this.follow(context);
    return fits;
  }

  /** Takes up new callers and prompts. */
  follow(context: EngineContext): void {
    this.#context = context;
    const narrowsPadded = this.hitNumbers.hasNarrowed;
    this.members.update(addressesOf(this.#entry), { ...context, narrowsPadded });
    this.hitNumbers.update(context);
    this.calibration.update(context);
  }

  /** Whether no reply to this tenant could show a hit by its numbers. If not, see `withOwnTextOnly`. */
  hitsMatchMisses(tenant: string): boolean {
    return this.hitNumbers.areSameFor(tenant);
  }

  /** It has replicas or a lane of its own here, and so does not feel other tenants' work. */
  setsApart(tenant: string): boolean {
    return this.members.poolOf(tenant) !== undefined || this.#entry.lanes.includes(tenant);
  }

  /** Whether the operator's text is to be warm under this LoRA adapter, by the engine's name for it. */
  sharesPromptsWith(adapter: string): boolean {
    return this.#context.adapters?.includes(adapter) === true;
  }

  /** Padding could hide a hit of this tenant's on another caller's text. */
  hidesHits(tenant: string): boolean {
    return this.#routing.board.isComplete && this.hitsMatchMisses(tenant);
  }

  async close(): Promise<void> {
    this.picker?.close();
    await Promise.all([this.calibration.stop(), this.hitNumbers.stop(), this.members.close()]);
  }

  /** Keeps a reload from closing this model, until the function returned is called. */
  retain(): () => void {
    this.openRequests++;
    return () => this.openRequests--;
  }

  /** Chooses a replica and takes a seat there, or throws why none may take the job. */
  route(job: Job, sender: Sender): Route {
    return new Route(job, sender, this.#routing);
  }
}

function addressesOf(entry: ModelEntry): ReplicaAddress[] {
  return "urls" in entry ? entry.urls : [{ url: EMBEDDED_URL }];
}
