import { pickByAffinity } from "../../kvcache/affinity.ts";
import { derive } from "../../kvcache/derive.ts";
import type { Limits } from "../../proto/config/limits.ts";
import type { EngineContext } from "../engines/context.ts";
import { GatewayError } from "../errors.ts";
import type { EventStream } from "../events.ts";
import { Calibration } from "../padding/calibration.ts";
import { promptLengthOf } from "../padding/prompt-length.ts";
import { textOf } from "../request.ts";
import { attempt, type Effort, type Seat } from "./attempt.ts";
import { poolOf } from "./pools.ts";
import type { Engine, Job } from "./replica.ts";
import { RetryBudget } from "./retry-budget.ts";

const MAX_ATTEMPTS = 3;
/** Requests that open with the same document share a replica, whatever they go on to ask. */
const CONVERSATION_KEY_CHARACTERS = 1024;

/** One entry of `models`: routes each job to a replica that may take it. */
export class Model {
  readonly engine: Engine;
  readonly role: string | undefined;
  readonly calibration: Calibration;
  readonly #seats: readonly Seat[];
  readonly #secret: string;
  readonly #limits: Limits;
  readonly #retries = new RetryBudget();

  constructor(engine: Engine, role: string | undefined, context: EngineContext, limits: Limits) {
    this.calibration = new Calibration(engine.replicas, context);
    this.engine = engine;
    this.role = role;
    this.#seats = engine.replicas.map((replica) => ({
      name: replica.name,
      replica,
      activeRequests: 0,
    }));
    this.#secret = context.secret;
    this.#limits = limits;
  }

  get canServe(): boolean {
    return this.engine.replicas.some((replica) => replica.isReady);
  }

  /** Resolves once every replica has had its first check, and cold times are measured if needed. */
  async start(): Promise<void> {
    await Promise.all(this.engine.replicas.map((replica) => replica.start()));
    await this.calibration.start();
  }

  async close(): Promise<void> {
    await Promise.all([
      this.calibration.stop(),
      ...this.engine.replicas.map((replica) => replica.close()),
    ]);
  }

  /** Asks a replica that may see this job, if any. The count takes a place there, so it is bounded too. */
  async promptLength(job: Job, signal: AbortSignal): Promise<number | undefined> {
    const eligible = this.#seatsOf(job.claim.identity.tenant).filter(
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
  async generate(job: Job, effort: Effort): Promise<EventStream> {
    this.#retries.countRequest();
    let seats = this.#seatsOf(job.claim.identity.tenant);
    for (let attempts = 1; ; attempts++) {
      const seat = this.#pick(seats, job);
      try {
        return await attempt(seat, job, this.#limits, effort);
      } catch (error) {
        seats = seats.filter((other) => other !== seat && !this.#refusalOf(other, job));
        const isWorthRetrying =
          error instanceof GatewayError && error.isRetryable && attempts < MAX_ATTEMPTS;
        if (!isWorthRetrying || seats.length === 0 || !this.#retries.trySpend()) throw error;
      }
    }
  }

  /** A tenant's own replicas are all it gets, also when they are down. */
  #seatsOf(tenant: string): readonly Seat[] {
    const pool = poolOf(tenant, this.engine.replicas);
    const seats = this.#seats.filter(({ replica }) => replica.pool === pool);
    if (seats.length > 0) return seats;
    throw new GatewayError(
      "no_replica_for_tenant",
      "All replicas of this model are dedicated to other tenants.",
    );
  }

  #pick(seats: readonly Seat[], job: Job): Seat {
    const refusals = seats.map((seat) => this.#refusalOf(seat, job));
    const eligible = seats.filter((_, index) => refusals[index] === undefined);
    const seat =
      eligible.length > 1 ? pickByAffinity(eligible, this.#routingKeyOf(job)) : eligible[0];
    if (seat !== undefined) return seat;
    // A replica that is up and says why it refuses tells the caller more than one that is down.
    throw refusals.find((refusal) => refusal?.code !== "model_unavailable") ?? refusals[0];
  }

  #refusalOf({ replica, activeRequests }: Seat, job: Job): GatewayError | undefined {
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
