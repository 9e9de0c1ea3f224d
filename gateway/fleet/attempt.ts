import type { Limits } from "../../proto/config/limits.ts";
import { Cancellation, type Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { timedOut } from "../core/deadline.ts";
import { GatewayError, hungUp } from "../core/errors.ts";
import type {
  EventStream,
  FinishEvent,
  GenerationEvent,
  OutputEvent,
  Shortcut,
} from "../core/events.ts";
import type { Liveness, Watched } from "../engines/liveness.ts";
import type { Replica, Sharing } from "../engines/replica.ts";
import type { Caller } from "../identity/caller.ts";
import type { Job } from "../isolation/job.ts";
import type { AttemptUsage } from "../limits/attempt-usage.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";
import type { OpenRequest, Outcomes } from "./health/outcomes.ts";

type Result = IteratorResult<GenerationEvent, undefined>;

/** A field that only ever holds numbers takes a new one without making garbage. */
const NOT_WAITING = Number.POSITIVE_INFINITY;

export interface AttemptContext {
  readonly sender: {
    readonly caller: Caller;
    readonly signal: Signal;
    readonly meter: UsageMeter;
    onSharing(sharing: Sharing, replica: string): void;
  };
  readonly limits: Limits;
  readonly clock: Clock;
  readonly outcomes?: Outcomes;
  /** Called once, when the engine is done or has been told to stop. */
  onEnd(): void;
  /** The engine has failed, or has hung and the job is leaving. */
  onFailure?(error: GatewayError, hasOutput: boolean): void;
  /** The replica seems hung. True if the job has somewhere else to go, which ends this attempt. */
  leavesHung?(error: GatewayError, hasOutput: boolean): boolean;
}

/** One job on one replica, timed and metered. Its events must be read, or the sender's signal aborted. */
export class Attempt implements EventStream, Shortcut, Watched, OpenRequest {
  readonly #context: AttemptContext;
  readonly #engineWork = new Cancellation();
  readonly #usage: AttemptUsage;
  readonly #startedMs: number;
  #liveness: Liveness | undefined;
  #prefiller: Replica | undefined;
  #firstEventMs: number | undefined;
  #events!: EventStream;
  #first: Result | undefined;
  #shortcut: Shortcut | undefined;
  #cancelTimer: () => void;
  #timeoutMs: number;
  /** Time that the client takes to read is not the engine's, so only waits for events are timed. */
  #waitingSinceMs = NOT_WAITING;
  #isOver = false;

  constructor(context: AttemptContext) {
    const { sender, limits, clock } = context;
    sender.signal.throwIfAborted();
    this.#context = context;
    this.#timeoutMs = limits.firstTokenTimeoutMs;
    this.#startedMs = clock.nowMs();
    this.#waitingSinceMs = this.#startedMs;
    this.#usage = sender.meter.beginAttempt();
    context.outcomes?.noteSent(this);
    sender.signal.addEventListener("abort", this.#cancel);
    this.#cancelTimer = this.#checkWaitWithin(this.#timeoutMs);
  }

  get caller(): Caller {
    return this.#context.sender.caller;
  }

  get waitingSinceMs(): number {
    return this.#waitingSinceMs;
  }

  get pendingBytes(): number {
    return this.#firstEventMs === undefined ? this.#context.sender.meter.estimatedPromptBytes : 0;
  }

  /** Resolves at the first event, so that a failure before then can still be retried. */
  async begin(replica: Pick<Replica, "name" | "generate" | "liveness">, job: Job): Promise<void> {
    this.#liveness = replica.liveness;
    this.#liveness?.watch(this);
    const generation = await replica.generate(job, this.#engineWork).catch(this.#onFailure);
    this.#events = generation.events;
    this.#prefiller = generation.prefilledBy;
    this.#usage.usageSoFar = generation.usageSoFar;
    this.#context.sender.onSharing(generation.sharing, replica.name);
    // Read even if it was cancelled meanwhile, which is what gives back all that it holds.
    this.#first = await this.#events.next().then(this.#onResult, this.#onFailure);
    this.#timeoutMs = this.#context.limits.stallTimeoutMs;
  }

  next(): Promise<Result> {
    const first = this.#first;
    this.#first = undefined;
    if (this.#engineWork.aborted) return Promise.reject(this.#engineWork.reason);
    if (first || this.#isOver) return Promise.resolve(first ?? { done: true, value: undefined });
    this.#waitingSinceMs = this.#context.clock.nowMs();
    return this.#events.next().then(this.#onResult, this.#onFailure);
  }

  offerTo(shortcut: Shortcut): void {
    this.#shortcut = shortcut;
    this.#events.offerTo?.(this);
  }

  takes(event: OutputEvent): boolean {
    if (this.#isOver) return false;
    try {
      if (!this.#shortcut?.takes(event)) return false;
    } catch (error) {
      // It is the reader that has failed, so the replica is not blamed.
      this.#note(event);
      this.#stop(error);
      return true;
    }
    this.#note(event);
    this.#waitingSinceMs = this.#context.clock.nowMs();
    return true;
  }

  async return(): Promise<Result> {
    this.#stop(hungUp());
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  onStuck(): void {
    const hasOutput = this.#firstEventMs !== undefined;
    const message = "The model server has stopped generating.";
    const error = new GatewayError("engine_failed", message, { isRetryable: true });
    try {
      if (!this.#context.leavesHung?.(error, hasOutput)) return;
    } catch (refusal) {
      // A reload may have left its tenant with no replicas.
      this.#fail(refusal);
      return;
    }
    this.#usage.didNoWork = !hasOutput;
    this.#context.onFailure?.(error, hasOutput);
    this.#fail(error);
  }

  readonly #onResult = (result: Result): Result => {
    this.#waitingSinceMs = NOT_WAITING;
    this.#engineWork.throwIfAborted();
    if (result.done) {
      return this.#onFailure(new GatewayError("engine_failed", "The model's reply was cut short."));
    }
    this.#note(result.value);
    this.#firstEventMs ??= this.#context.clock.nowMs() - this.#startedMs;
    if (result.value.kind === "finish") this.#finish(result.value, this.#firstEventMs);
    return result;
  };

  #note(event: GenerationEvent): void {
    this.#usage.received.note(event);
    this.#liveness?.noteOutput(this.#firstEventMs === undefined);
  }

  #finish({ usage, results }: FinishEvent, firstEventMs: number): void {
    // Servers that embed or rerank seldom have a cache, and so give no count of hits.
    const cachedTokens = usage?.cachedTokens ?? (results && 0);
    const prefilling = this.#prefiller?.liveness ?? this.#liveness;
    if (usage) prefilling?.notePrefill(firstEventMs, { ...usage, cachedTokens });
    this.#context.outcomes?.noteServed(this);
    this.#end();
  }

  readonly #onFailure = (error: unknown): never => {
    // An engine that refuses a request has read it first, so a rate is charged for that.
    const isRefusal = error instanceof GatewayError && error.status < 500;
    const isEnginesFault = !this.#engineWork.aborted && !isRefusal;
    if (isEnginesFault && this.#usage.received.outputEvents === 0) this.#usage.didNoWork = true;
    if (isEnginesFault && error instanceof GatewayError && error.code === "engine_failed") {
      this.#context.onFailure?.(error, this.#firstEventMs !== undefined);
    }
    this.#fail(error);
    throw this.#engineWork.reason;
  };

  /** One timer that looks now and then costs far less than one for each event. */
  #checkWaitWithin(leftMs: number): () => void {
    const { clock, limits } = this.#context;
    return clock.after(Math.ceil(Math.min(leftMs, limits.stallTimeoutMs)), () => {
      const waitedMs = Math.max(0, clock.nowMs() - this.#waitingSinceMs);
      if (waitedMs >= this.#timeoutMs) this.#fail(timedOut(this.#timeoutMs));
      else this.#cancelTimer = this.#checkWaitWithin(this.#timeoutMs - waitedMs);
    });
  }

  readonly #cancel = (): void => this.#stop(this.#context.sender.signal.reason);

  #fail(reason: unknown): void {
    if (!this.#isOver) this.#usage.hasFailed = true;
    this.#stop(reason);
  }

  #stop(reason: unknown): void {
    if (this.#isOver) return;
    this.#context.outcomes?.noteStopped(this, reason);
    this.#engineWork.abort(reason);
    this.#end();
  }

  #end(): void {
    this.#isOver = true;
    this.#cancelTimer();
    this.#liveness?.unwatch(this);
    this.#context.sender.signal.removeEventListener("abort", this.#cancel);
    this.#context.onEnd();
  }
}
