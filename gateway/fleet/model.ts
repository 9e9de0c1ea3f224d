import { isDeepStrictEqual } from "node:util";
import { pickByAffinity } from "../../kvcache/affinity.ts";
import { derive } from "../../kvcache/derive.ts";
import type { ReplicaAddress } from "../../proto/config/fields.ts";
import type { Limits } from "../../proto/config/limits.ts";
import { isHttpModel, type ModelEntry } from "../../proto/config/models.ts";
import type { Signal } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { textOf } from "../core/request.ts";
import type { EngineContext } from "../engines/context.ts";
import { httpEngine } from "../engines/http/engine.ts";
import { type Engine, type Job, notReady } from "../engines/replica.ts";
import { workerEngine } from "../engines/worker/engine.ts";
import { Attempt, type AttemptContext, type ReplicaLoad } from "./attempt.ts";
import { Calibration } from "./calibration.ts";
import { promptLengthOf } from "./prompt-length.ts";
import { ReplicaSet } from "./replica-set.ts";
import { RetryBudget } from "./retry-budget.ts";

const MAX_ATTEMPTS = 3;
/** Requests that open with the same document share a replica, whatever they go on to ask. */
const CONVERSATION_KEY_CHARACTERS = 1024;

/** One entry of `models`: routes each job to a replica that may take it. */
export class Model {
  readonly engine: Engine;
  readonly members: ReplicaSet;
  readonly calibration: Calibration;
  /** It never changes, so that a reload cannot leave the old servers under a new name. */
  readonly recipient: string;
  role: string | undefined;
  /** Requests that have been given this model and have not ended. */
  openRequests = 0;
  #entry: ModelEntry;
  readonly #secret: string;
  readonly #limits: Limits;
  readonly #retries = new RetryBudget();

  constructor(entry: ModelEntry, context: EngineContext) {
    this.engine = isHttpModel(entry) ? httpEngine(entry, context.modelName) : workerEngine(entry);
    this.members = new ReplicaSet(this.engine, addressesOf(entry), context);
    this.calibration = new Calibration(this.members, context);
    this.recipient = entry.recipient ?? context.modelName;
    this.role = entry.role;
    this.#entry = entry;
    this.#secret = context.secret;
    this.#limits = context.limits;
  }

  get canServe(): boolean {
    return this.members.seats.some(({ replica }) => replica.isReady);
  }

  /** Resolves once every replica has had its first check, and cold times are measured if needed. */
  async start(): Promise<void> {
    await this.members.start();
    await this.calibration.start();
  }

  /** Takes what it can from a reloaded entry. False if the rest needs a new model. */
  update(entry: ModelEntry, context: EngineContext): boolean {
    const changeable = { urls: undefined, role: undefined };
    const fits = isDeepStrictEqual({ ...entry, ...changeable }, { ...this.#entry, ...changeable });
    this.role = entry.role;
    if (fits) this.#entry = entry;
    this.members.update(addressesOf(this.#entry), context);
    this.calibration.update(context);
    return fits;
  }

  async close(): Promise<void> {
    await Promise.all([this.calibration.stop(), this.members.close()]);
  }

  /** Asks a replica that may see this job, if any. The count takes a place there, so it is bounded too. */
  async promptLength(job: Job, signal: Signal): Promise<number | undefined> {
    const eligible = this.#seatsOf(job.spec.identity.tenant).filter(
      (seat) => !this.#refusalOf(seat, job),
    );
    const seat = pickByAffinity(eligible, job.placement.domain);
    if (seat === undefined) return undefined;
    seat.activeRequests++;
    try {
      return await promptLengthOf(seat.replica, job, signal);
    } finally {
      seat.activeRequests--;
    }
  }

  /** Resolves at the first event. Until then the client has nothing, so a retry is safe. */
  async generate(job: Job, context: AttemptContext): Promise<EventStream> {
    this.#retries.countRequest();
    let seats = this.#seatsOf(job.spec.identity.tenant);
    for (let attempts = 1; ; attempts++) {
      const seat = this.#pick(seats, job);
      try {
        const attempt = new Attempt(seat, this.#limits, context);
        await attempt.begin(job);
        return attempt;
      } catch (error) {
        const present = this.#seatsOf(job.spec.identity.tenant).filter((each) =>
          seats.includes(each),
        );
        seats = present.filter((other) => other !== seat && !this.#refusalOf(other, job));
        const isWorthRetrying =
          error instanceof GatewayError && error.isRetryable && attempts < MAX_ATTEMPTS;
        if (!isWorthRetrying || seats.length === 0 || !this.#retries.trySpend()) throw error;
      }
    }
  }

  /** A tenant's own replicas are all it gets, also when they are down. */
  #seatsOf(tenant: string): readonly ReplicaLoad[] {
    const { members } = this;
    const pool = members.poolOf(tenant);
    if (members.hasPool(pool)) return members.seats.filter(({ replica }) => replica.pool === pool);
    throw new GatewayError(
      "no_replica_for_tenant",
      "All replicas of this model are dedicated to other tenants.",
    );
  }

  #pick(seats: readonly ReplicaLoad[], job: Job): ReplicaLoad {
    const refusals = seats.map((seat) => this.#refusalOf(seat, job));
    const eligible = seats.filter((_, index) => refusals[index] === undefined);
    const seat =
      eligible.length > 1 ? pickByAffinity(eligible, this.#routingKeyOf(job)) : eligible[0];
    if (seat !== undefined) return seat;
    // A replica that is up and says why it refuses tells the caller more than one that is down.
    throw (
      refusals.find((refusal) => refusal?.code !== "model_unavailable") ?? refusals[0] ?? notReady()
    );
  }

  #refusalOf({ replica, activeRequests }: ReplicaLoad, job: Job): GatewayError | undefined {
    if (activeRequests < this.#limits.maxRequestsPerReplica) return replica.refusalOf(job);
    return new GatewayError("overloaded", "The model is at its limit. Try again shortly.");
  }

  /** A conversation is known by its first turn, so those on one public prompt still spread out. */
  #routingKeyOf({ request: { input }, placement }: Job): string {
    const firstTurn =
      input.kind === "chat" ? input.messages.find(({ role }) => role !== "system") : undefined;
    const opening = input.kind === "text" ? input.text : firstTurn && textOf(firstTurn);
    const fields = [placement.domain, opening?.slice(0, CONVERSATION_KEY_CHARACTERS)];
    return derive(this.#secret, "routing", fields);
  }
}

function addressesOf(entry: ModelEntry): ReplicaAddress[] {
  return entry.engine === "embedded" ? [{ url: "embedded" }] : entry.urls;
}
