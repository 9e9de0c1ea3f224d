import type { Limits } from "../../proto/config/limits.ts";
import { Cancellation, type Signal } from "../core/cancellation.ts";
import { timedOut } from "../core/deadline.ts";
import { GatewayError, hungUp } from "../core/errors.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import type { Job, Replica } from "../engines/replica.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";

type Result = IteratorResult<GenerationEvent, undefined>;

/** What goes with a job through all of its attempts. */
export interface AttemptContext {
  readonly signal: Signal;
  readonly meter: UsageMeter;
  /** Keeps a seat taken after the engine is done. */
  readonly seatHold?: Promise<void>;
}

/** A replica, and how many of this gateway's requests it is working on. */
export interface ReplicaLoad {
  readonly name: string;
  readonly replica: Replica;
  activeRequests: number;
}

/** One job on one replica. Its events must be read, or the context's signal aborted. */
export class Attempt implements EventStream {
  readonly #seat: ReplicaLoad;
  readonly #limits: Limits;
  readonly #context: AttemptContext;
  readonly #engineWork = new Cancellation();
  #events!: EventStream;
  #first: Result | undefined;
  #timer: NodeJS.Timeout | undefined;
  #timeoutMs: number;
  /** Time that the client takes to read is not the engine's, so only waits for events are timed. */
  #waitingSinceMs: number | undefined;
  #isOver = false;

  constructor(seat: ReplicaLoad, limits: Limits, context: AttemptContext) {
    context.signal.throwIfAborted();
    this.#seat = seat;
    this.#limits = limits;
    this.#context = context;
    this.#timeoutMs = limits.firstTokenTimeoutMs;
    seat.activeRequests++;
    context.meter.beginAttempt();
    context.signal.addEventListener("abort", this.#cancel);
    this.#timer = setTimeout(this.#checkWait, Math.min(this.#timeoutMs, limits.stallTimeoutMs));
  }

  /** Resolves at the first event, so that a failure before then can still be retried. */
  async begin(job: Job): Promise<void> {
    this.#waitingSinceMs = performance.now();
    const { sharing, events } = await this.#seat.replica
      .generate(job, this.#engineWork)
      .catch(this.#onFailure);
    this.#events = events;
    this.#context.meter.sharing = sharing;
    // Read even if it was cancelled meanwhile, which is what gives back all that it holds.
    this.#first = await events.next().then(this.#onResult, this.#onFailure);
    this.#timeoutMs = this.#limits.stallTimeoutMs;
  }

  next(): Promise<Result> {
    const first = this.#first;
    this.#first = undefined;
    if (this.#engineWork.aborted) return Promise.reject(this.#engineWork.reason);
    if (first || this.#isOver) return Promise.resolve(first ?? { done: true, value: undefined });
    this.#waitingSinceMs = performance.now();
    return this.#events.next().then(this.#onResult, this.#onFailure);
  }

  async return(): Promise<Result> {
    this.#stop(hungUp());
    return { done: true, value: undefined };
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  readonly #onResult = (result: Result): Result => {
    this.#waitingSinceMs = undefined;
    this.#engineWork.throwIfAborted();
    if (result.done) {
      return this.#onFailure(new GatewayError("engine_failed", "The model's reply was cut short."));
    }
    this.#context.meter.note(result.value);
    if (result.value.kind === "finish") this.#release();
    return result;
  };

  readonly #onFailure = (error: unknown): never => {
    if (!this.#engineWork.aborted) this.#context.meter.noteEngineFailure();
    this.#stop(error);
    throw this.#engineWork.reason;
  };

  /** One timer that looks now and then costs far less than one for each event. */
  readonly #checkWait = (): void => {
    const waitedMs = performance.now() - (this.#waitingSinceMs ?? performance.now());
    const leftMs = this.#timeoutMs - waitedMs;
    if (leftMs <= 0) this.#stop(timedOut(this.#timeoutMs));
    else this.#timer = setTimeout(this.#checkWait, Math.min(leftMs, this.#limits.stallTimeoutMs));
  };

  readonly #cancel = (): void => this.#stop(this.#context.signal.reason);

  #stop(reason: unknown): void {
    if (this.#isOver) return;
    this.#engineWork.abort(reason);
    this.#release();
  }

  #release(): void {
    const { signal, seatHold } = this.#context;
    this.#isOver = true;
    clearTimeout(this.#timer);
    signal.removeEventListener("abort", this.#cancel);
    if (seatHold === undefined) this.#seat.activeRequests--;
    else void seatHold.then(() => this.#seat.activeRequests--);
  }
}
