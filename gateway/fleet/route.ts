import type { Limits } from "../../proto/config/limits.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError, unsupported } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { notReady, type Sharing } from "../engines/replica.ts";
import type { Caller } from "../identity/caller.ts";
import type { Job } from "../isolation/job.ts";
import type { Permit } from "../limits/permit.ts";
import { noSeat } from "../limits/seat-queue.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";
import { Attempt, type AttemptContext } from "./attempt.ts";
import { inService, isLeftOut } from "./health/in-service.ts";
import { Recovery } from "./health/recovery.ts";
import { type Suspects, suspected } from "./health/suspects.ts";
import type { Candidates, Picked, Picker } from "./picker/picker.ts";
import { countTokens, promptLengthOf } from "./prompt-length.ts";
import { QueueAccess } from "./queues/queue-access.ts";
import type { WorkBoard } from "./queues/work-board.ts";
import type { ReplicaLoad } from "./replica-load.ts";
import type { RetryBudget } from "./retry-budget.ts";
import { type Claim, Placement } from "./routing/placement.ts";
import type { Prefillers } from "./split/prefillers.ts";
import type { Split } from "./split/split.ts";

const MAX_ATTEMPTS = 3;

/** Resolves at a job's first event. Each wrapper takes what it needs and a `Send`, and gives another. */
export type Send = (job: Job) => Promise<EventStream>;

/** The request that a job belongs to. */
export interface Sender {
  readonly caller: Caller;
  readonly signal: Signal;
  readonly permit: Permit;
  readonly meter: UsageMeter;
  readonly recovery?: Recovery;
  onSharing(sharing: Sharing, replica: string): void;
}

/** What a route needs of its model. */
export interface Routing {
  readonly secret: string;
  readonly modelName: string;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly suspects: Suspects;
  readonly lanes: readonly string[];
  readonly board: WorkBoard;
  /** Present while the model lists any. */
  prefillers?: Prefillers;
  /** Set when the model starts. */
  picker?: Picker;
  /** Those that the tenant may use now. */
  replicasOf(tenant: string): readonly ReplicaLoad[];
  retriesOf(tenant: string): RetryBudget;
}

interface Pacing {
  /** Freeing the seat when the engine is done would reveal a hit. */
  readonly keepsSeat?: boolean;
  /** The chosen replica's queue has the job already. Whoever put it there also retries it. */
  readonly isQueued?: boolean;
}

/** The choice of a replica for one job, with a seat on it. It is made again only if that replica fails. */
export class Route {
  readonly #routing: Routing;
  readonly #sender: Sender;
  readonly #recovery: Recovery;
  readonly #retries: RetryBudget;
  readonly #tried: ReplicaLoad[] = [];
  /** Absent where there is no choice to make. */
  readonly #placement: Placement | undefined;
  #claim: Claim | undefined;
  #load: ReplicaLoad;
  /** The picker's answer, while the job is on the replica that it named. */
  #picked: Picked | undefined;
  #freeSeat: () => void = () => {};

  /** Throws if no replica may take the job. */
  constructor(job: Job, sender: Sender, routing: Routing) {
    this.#routing = routing;
    this.#sender = sender;
    const hasChoice = routing.replicasOf(sender.caller.identity.tenant).length > 1;
    this.#placement = hasChoice ? new Placement(job, sender.meter, routing) : undefined;
    this.#recovery = sender.recovery ?? new Recovery(false);
    const chosen = this.#choose(job);
    if (chosen instanceof GatewayError) throw chosen;
    this.#load = this.#seatedAt(chosen);
    sender.permit.onRelease(() => this.freeSeat());
    this.#retries = routing.retriesOf(sender.caller.identity.tenant);
    this.#retries.countRequest();
  }

  /** Moves the job to where the model's picker wants it. It waits in the seat that it has. */
  async consult(job: Job): Promise<void> {
    const { picker, limits } = this.#routing;
    const { caller, signal } = this.#sender;
    if (!picker?.serves(caller.identity.tenant, this.#load)) return;
    const picked = await picker.ask(job, () => this.#candidatesFor(job), signal);
    // Answers that come together may all name a replica's last seat.
    const free = picked?.loads.filter(
      (load) => load === this.#load || load.hasSeatFor(caller, limits),
    );
    const named = free?.length ? this.#pick(free) : undefined;
    const chosen = named ?? (this.#isStillFit(job) ? this.#load : this.#choose(job));
    if (named === undefined) picked?.end();
    if (chosen instanceof GatewayError) throw chosen;
    if (chosen !== this.#load) {
      this.freeSeat();
      this.#tried.pop();
      this.#load = this.#seatedAt(chosen);
    }
    if (named === undefined || picked === undefined) return;
    this.#picked = picked;
    const freeSeat = this.#freeSeat;
    // Padding keeps the seat until the padded end, which is thus when the picker hears of it.
    this.#freeSeat = () => {
      freeSeat();
      picked.end();
    };
  }

  /** To be called when the first event may leave, which under padding is later than it came. */
  noteFirstOutput(): void {
    this.#picked?.noteFirstOutput();
  }

  get queue(): QueueAccess {
    const { board, lanes } = this.#routing;
    const { tenant } = this.#sender.caller.identity;
    return new QueueAccess(board, this.#load, lanes.includes(tenant) ? tenant : "");
  }

  /** Those that the sender's tenant has on the replica, this one among them. */
  get tenantRequests(): number {
    return this.#load.requestsOf(this.#sender.caller.identity.tenant);
  }

  promptLength(job: Job): Promise<number> {
    return promptLengthOf(this.#load.replica, job, this.#sender.signal, this.#routing.clock);
  }

  countTokens(job: Job): Promise<number | undefined> {
    return countTokens(this.#load.replica, job, this.#sender.signal, this.#routing.clock);
  }

  async tokenize(job: Job): Promise<object> {
    const { replica } = this.#load;
    const { permit, signal } = this.#sender;
    if (!replica.tokenize) throw unsupported("model", "is on a worker, which gives no token ids");
    return replica.tokenize(job, (chunk) => permit.add(chunk.length), signal);
  }

  /** Resolves at the first event. Until then the client has nothing, so a retry is safe. */
  async send(job: Job, { keepsSeat, isQueued }: Pacing = {}): Promise<EventStream> {
    const { limits, clock, board, suspects } = this.#routing;
    const { caller, meter, signal } = this.#sender;
    this.#recovery.isSuspect ||= suspects.has(job, caller);
    if (this.#recovery.isSuspect) throw suspected();
    const split = this.#splitOf(job);
    const events = split && (await this.#sendSplit(split, job));
    if (events) return events;
    for (;;) {
      const load = this.#load;
      const freeSeat = this.#freeSeat;
      try {
        signal.throwIfAborted();
        const isCounted = !isQueued && board.isFollowed(this.#load.queueName);
        const stay = isCounted
          ? this.queue.add(meter.estimatedPromptBytes, job.request.maxOutputTokens)
          : undefined;
        const onEnd = (): void => {
          stay?.end(clock.nowMs(), meter.tokens.output);
          if (!keepsSeat) freeSeat();
        };
        const reactions = this.#reactionsOf(job, { keepsSeat, isQueued });
        const [sender, outcomes] = [this.#sender, load.outcomes];
        const attempt = new Attempt({ sender, limits, clock, outcomes, onEnd, ...reactions });
        this.#claim?.noteSent();
        await attempt.begin(this.#load.replica, job);
        this.#claim?.notePrefilled();
        split?.noteServedBy(this.#load);
        return attempt;
      } catch (error) {
        const hasLeftHung = this.#load !== load;
        if (hasLeftHung) continue;
        if (isQueued || !this.moveOn(job, error, keepsSeat)) throw error;
      }
    }
  }

  /** Takes a seat on another replica, if the job has failed in a way that is worth a retry. */
  moveOn(job: Job, error: unknown, keepsSeat = false): boolean {
    const next = error instanceof GatewayError && error.isRetryable && this.#nextFor(job);
    if (!next || !this.#retries.trySpend()) return false;
    if (keepsSeat) this.#sender.permit.onRelease(this.#freeSeat);
    else this.freeSeat();
    this.#load = this.#seatedAt(next);
    return true;
  }

  freeSeat(): void {
    this.#freeSeat();
  }

  #nextFor(job: Job): ReplicaLoad | undefined {
    if (this.#tried.length >= MAX_ATTEMPTS || this.#retries.isSpent) return undefined;
    if (this.#recovery.isSuspect || this.#sender.signal.aborted) return undefined;
    const next = this.#choose(job);
    // One that is left out may take a first attempt, for want of another, but no retry.
    return next instanceof GatewayError || isLeftOut(next) ? undefined : next;
  }

  /** What an attempt on the present replica does when that fails or hangs. */
  #reactionsOf(
    job: Job,
    { keepsSeat, isQueued }: Pacing,
  ): Pick<AttemptContext, "onFailure" | "leavesHung"> {
    const { suspects } = this.#routing;
    const { caller } = this.#sender;
    const recovery = this.#recovery;
    const load = this.#load;
    const { liveness } = load.replica;
    const wasSound = liveness?.isSound === true;
    const blame = (error: GatewayError): void => {
      if (!wasSound || recovery.isSuspect) return;
      recovery.noteVictim(load, error);
      if (recovery.isSuspect) suspects.add(job, caller, load);
    };
    return {
      onFailure: (error, hasOutput) => {
        blame(error);
        if (hasOutput) recovery.noteCut(load, this.#retries);
        liveness?.noteFailure(this.#placement !== undefined);
      },
      leavesHung: (error, hasOutput) => {
        blame(error);
        if (!hasOutput && !isQueued) return this.moveOn(job, error, keepsSeat);
        return (!hasOutput || recovery.couldStartOver) && this.#nextFor(job) !== undefined;
      },
    };
  }

  #splitOf(job: Job): Split | undefined {
    const picked = this.#picked;
    // A picker that names no prefiller has judged the prompt not worth splitting.
    if (picked && picked.prefiller === undefined) return undefined;
    return this.#routing.prefillers?.split(job, this.#sender, this.#load, picked?.prefiller);
  }

  async #sendSplit(split: Split, job: Job): Promise<EventStream | undefined> {
    this.#claim?.noteSent();
    const events = await split.send({ onEnd: this.#freeSeat, ...this.#reactionsOf(job, {}) });
    if (events) this.#claim?.notePrefilled();
    return events;
  }

  #seatedAt(load: ReplicaLoad): ReplicaLoad {
    const freeSeat = load.takeSeat(this.#sender.caller);
    const claim = this.#placement?.claim(load);
    this.#claim = claim;
    this.#freeSeat = () => {
      freeSeat();
      claim?.release();
    };
    this.#tried.push(load);
    this.#picked = undefined;
    return load;
  }

  /** A padded job stays where it is, since a picker's index and scraped counts could show a hit. */
  #candidatesFor(job: Job): Candidates {
    const { caller } = this.#sender;
    const { limits } = this.#routing;
    const mayMove = job.spec.padding === undefined;
    const decoders = this.#usable()
      .filter((load) => load === this.#load || (mayMove && load.hasSeatFor(caller, limits)))
      .filter((load) => load.replica.refusalOf(job) === undefined);
    return { decoders, prefillers: this.#routing.prefillers?.fitFor(job, caller) ?? [] };
  }

  #isStillFit(job: Job): boolean {
    return this.#usable().includes(this.#load) && this.#load.replica.refusalOf(job) === undefined;
  }

  #usable(): ReplicaLoad[] {
    const pool = this.#routing.replicasOf(this.#sender.caller.identity.tenant);
    return inService(pool).filter((load) => !this.#recovery.avoids(load));
  }

  /** Filters before it ranks, so that no preference can outvote isolation. */
  #choose(job: Job): ReplicaLoad | GatewayError {
    const { caller } = this.#sender;
    const { limits } = this.#routing;
    const untried = this.#usable().filter((load) => !this.#tried.includes(load));
    const refusals = untried.map((load) =>
      load.hasSeatFor(caller, limits) ? load.replica.refusalOf(job) : noSeat(),
    );
    const eligible = untried.filter((_, index) => refusals[index] === undefined);
    const chosen = eligible.length > 1 ? this.#pick(eligible) : eligible[0];
    // A replica that is up and says why it refuses tells the caller more than one that is down.
    return chosen ?? refusals.find((each) => each?.code !== "model_unavailable") ?? notReady();
  }

  #pick(eligible: readonly ReplicaLoad[]): ReplicaLoad | undefined {
    return this.#placement?.pick(eligible) ?? eligible[0];
  }
}
