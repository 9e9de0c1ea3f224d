import type { Limits } from "../../proto/config/limits.ts";
import { AUTO_SLACK_MS, type Padding } from "../../proto/config/padding.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError, promptTooLong } from "../core/errors.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import type { Model } from "../fleet/model.ts";
import type { Route, Sender } from "../fleet/route.ts";
import type { Job } from "../isolation/placement.ts";
import { HeldReply } from "../limits/held-reply.ts";
import { Recording } from "./recording.ts";
import { ReleaseSchedule } from "./schedule.ts";

export type PaddingOutcome = "on_time" | "overrun" | "missed_beat" | "no_reuse";

export interface PaddingContext {
  readonly limits: Limits;
  readonly clock: Clock;
  /** From 0 to 1, and not to be foreseen. */
  random(): number;
  /** Told of the job as it is sent, which may be without reuse. */
  onJob(job: Job): void;
  onOutcome(outcome: PaddingOutcome, deadlineMs: number): void;
}

/**
 * Makes a hit and a miss look the same from outside. It stands between the fleet and every client
 * API, and resolves or rejects no sooner than the deadline, so not even a header can leave early.
 */
export class PaddedReply {
  readonly #padding: Padding;
  readonly #sender: Sender;
  readonly #context: PaddingContext;
  #firstDueAtMs: number | undefined;

  constructor(padding: Padding, sender: Sender, context: PaddingContext) {
    this.#padding = padding;
    this.#sender = sender;
    this.#context = context;
  }

  /** Whether the first deadline is known, and has come. */
  get isDue(): boolean {
    return this.#context.clock.nowMs() >= (this.#firstDueAtMs ?? Number.POSITIVE_INFINITY);
  }

  /** The deadline counts from this call. A reader that tries again calls it again. */
  async generate(given: Job, model: Pick<Model, "route" | "calibration">): Promise<EventStream> {
    const { clock, onJob, onOutcome } = this.#context;
    const startMs = clock.nowMs();
    const coldMsAt = (length: number): number | undefined =>
      model.calibration.coldMs(given.spec.identity.tenant, length);
    // With no replica to count the prompt, a refusal leaves at the shortest deadline.
    const soonest = (): number => startMs + this.#fixDeadline(startMs, 0, coldMsAt(0));
    const route = await this.#routeOrWait(given, model, soonest);
    const promptLength = await route.promptLength(given);
    this.#sender.signal.throwIfAborted();
    const coldMs = coldMsAt(promptLength);
    const deadlineMs = this.#fixDeadline(startMs, promptLength, coldMs);
    // If a miss could not meet the deadline, only a request that cannot hit has nothing to hide.
    const mayReuse = coldMs !== undefined && coldMs <= deadlineMs;
    if (mayReuse) return this.#released(route, given, startMs, deadlineMs);

    // That makes it another job, which other replicas may be fit to take.
    const job = given.withoutReuse();
    onOutcome("no_reuse", deadlineMs);
    onJob(job);
    route.freeSeat();
    const rerouted = await this.#routeOrWait(job, model, () => startMs + deadlineMs);
    return this.#released(rerouted, job, startMs, deadlineMs);
  }

  /** A refusal that depends on the replicas' state leaves no sooner than `dueAtMs`. */
  async #routeOrWait(job: Job, model: Pick<Model, "route">, dueAtMs: () => number): Promise<Route> {
    try {
      return model.route(job, this.#sender);
    } catch (refusal) {
      if (refusal instanceof GatewayError && refusal.code === "no_replica_for_tenant")
        throw refusal;
      await this.#context.clock.sleepUntil(dueAtMs(), this.#sender.signal);
      throw refusal;
    }
  }

  /** A request that is refused here has hidden nothing, so it keeps nothing until a deadline. */
  #fixDeadline(startMs: number, promptLength: number, coldMs: number | undefined): number {
    const deadlineMs = Math.max(1, deadlineMsOf(this.#padding, promptLength, coldMs));
    if (deadlineMs > this.#context.limits.firstTokenTimeoutMs) {
      throw promptTooLong("It is too long to be padded. Shorten it.");
    }
    this.#firstDueAtMs ??= startMs + deadlineMs;
    this.#sender.permit.holdUntil(startMs + deadlineMs);
    return deadlineMs;
  }

  async #released(
    route: Route,
    job: Job,
    startMs: number,
    deadlineMs: number,
  ): Promise<EventStream> {
    const { clock, limits, random, onOutcome } = this.#context;
    const { signal, meter } = this.#sender;
    const intervalMs = this.#padding.tokenIntervalMs;
    const schedule = new ReleaseSchedule({ startMs, deadlineMs, intervalMs, phase: random() });
    meter.beginPadded();
    // Not counted among the buffered bytes, where a second request could see how early it came.
    const recording = new Recording(route.send(job, true), new HeldReply(limits), clock);

    const release = async (isFirst: boolean): Promise<GenerationEvent> => {
      const arrival = await recording.next();
      const dueMs = schedule.dueAt(arrival.atMs);
      if (isFirst && "event" in arrival) {
        onOutcome(schedule.hasOverrun ? "overrun" : "on_time", deadlineMs);
      }
      const outcome = "event" in arrival ? { event: withoutCounters(arrival.event) } : arrival;
      await clock.sleepUntil(dueMs, signal);
      if ("error" in outcome) {
        if (isFirst && isEnginesFault(outcome.error)) meter.noteFailureReleased();
        throw outcome.error;
      }
      meter.noteReleased(outcome.event);
      return outcome.event;
    };

    async function* events(first: GenerationEvent): EventStream {
      try {
        let event = first;
        while (event.kind !== "finish") {
          yield event;
          event = await release(false);
        }
        yield event;
        if (schedule.hasMissedBeat) onOutcome("missed_beat", deadlineMs);
      } finally {
        recording.stop();
        route.freeSeat();
      }
    }
    // A hit and a miss then take the same steps at the same times, whenever the engine answered.
    await clock.sleepUntil(startMs + deadlineMs, signal);
    return events(await release(true));
  }
}

function deadlineMsOf(padding: Padding, promptLength: number, coldMs: number | undefined): number {
  if (!padding.auto) return padding.ttftMs + padding.perPromptTokenMs * promptLength;
  if (coldMs !== undefined) return padding.headroom * coldMs + AUTO_SLACK_MS;
  throw new GatewayError(
    "model_unavailable",
    "The model's cold times are not measured yet. Try again shortly.",
  );
}

function isEnginesFault(error: unknown): boolean {
  return error instanceof GatewayError && error.status >= 500 && error.code !== "engine_timeout";
}

function withoutCounters(event: GenerationEvent): GenerationEvent {
  if (event.kind !== "finish" || event.usage === undefined) return event;
  return { ...event, usage: { ...event.usage, cachedTokens: undefined } };
}
