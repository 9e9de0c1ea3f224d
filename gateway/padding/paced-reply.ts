import { isPerUser } from "../../kvcache/domain.ts";
import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError, promptTooLong } from "../core/errors.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import type { Model } from "../fleet/model.ts";
import type { Ticket } from "../fleet/queues/queue.ts";
import type { OpenQueue } from "../fleet/queues/queue-access.ts";
import type { Route, Sender } from "../fleet/route.ts";
import { grammarKindsOf } from "../isolation/grammars.ts";
import type { Job } from "../isolation/job.ts";
import { HeldReply } from "../limits/held-reply.ts";
import type { Overruns } from "./overruns.ts";
import { Pacer, queueTooLong } from "./pacer.ts";
import { Recording } from "./recording.ts";

/** For an engine to compile an ordinary schema, which it does beside its queue. */
const GRAMMAR_MS = 300;

export type PaddingOutcome = "on_time" | "overrun" | "missed_beat" | "own_text" | "no_reuse";

export interface PacingContext {
  readonly limits: Limits;
  readonly clock: Clock;
  readonly overruns: Overruns;
  /** From 0 to 1, and not to be foreseen. */
  random(): number;
  /** Told of the job as it is sent, which may be with less reuse. */
  onJob(job: Job): void;
  onOutcome(outcome: PaddingOutcome, waitedMs?: number): void;
}

/** A job on its replica, and its stay in that replica's queue unless it has no hit to hide. */
interface Booking {
  readonly job: Job;
  readonly route: Route;
  readonly ticket: Ticket | undefined;
  readonly startMs: number;
  readonly notBeforeMs: number;
}

/**
 * A reply that leaves when a model of its replica says so: for a padded caller, and for everyone
 * where the gateway keeps lanes. It stands between the fleet and every client API, and resolves or
 * rejects no sooner than its deadline, so not even a header can leave early.
 */
export class PacedReply {
  readonly #model: Model;
  readonly #sender: Sender;
  readonly #context: PacingContext;
  #firstDueAtMs: number | undefined;

  constructor(model: Model, sender: Sender, context: PacingContext) {
    this.#model = model;
    this.#sender = sender;
    this.#context = context;
  }

  /** Whether the first deadline is known, and has come. */
  get isDue(): boolean {
    return this.#context.clock.nowMs() >= (this.#firstDueAtMs ?? Number.POSITIVE_INFINITY);
  }

  /** The deadline counts from this call. A reader that tries again calls it again. */
  async generate(given: Job): Promise<EventStream> {
    const startMs = this.#context.clock.nowMs();
    const job = await this.#withAllowedReuse(given);
    return this.#tryOn(await this.#routeOrWait(job, startMs), job, startMs);
  }

  /** A retry waits for the failure to be due, and then joins the next replica's queue. */
  async #tryOn(chosen: Route, given: Job, startMs: number): Promise<EventStream> {
    const booking = await this.#book(chosen, given, startMs);
    const { job, route, ticket, notBeforeMs } = booking;
    const dueAtMs = Math.max(notBeforeMs, ticket?.firstDueMs() ?? 0);
    this.#firstDueAtMs ??= dueAtMs;
    this.#sender.permit.holdUntil(dueAtMs);
    return this.#released(booking).catch((error) => {
      // The next replica may have come up since, and not have been compared yet.
      const isExposed = isGuess(job) && !this.#model.hidesHits(job.spec.identity.tenant);
      if (ticket === undefined || isExposed || !route.moveOn(job, error)) throw error;
      return this.#tryOn(route, job, this.#context.clock.nowMs());
    });
  }

  /** Others' text is reused only where nothing but the time, which is hidden, would tell of a hit. */
  async #withAllowedReuse(job: Job): Promise<Job> {
    const { caller, permit } = this.#sender;
    if (!isGuess(job)) return job;
    // An adapter runs kernels of its own, whose numbers no probe has compared.
    const isPlain = job.request.adapter === undefined && !compilesGrammar(job);
    const canHide = isPlain && this.#model.hidesHits(caller.identity.tenant);
    const leave = canHide ? await this.#context.overruns.admit(caller) : undefined;
    if (leave === undefined) return this.#narrowed(job.withOwnTextOnly(), "own_text");
    permit.onRelease(leave);
    return job;
  }

  #narrowed(job: Job, outcome: PaddingOutcome): Job {
    this.#context.onOutcome(outcome);
    this.#context.onJob(job);
    return job;
  }

  /** A request that is refused here has not been sent, so it keeps nothing until a deadline. */
  async #book(route: Route, job: Job, startMs: number): Promise<Booking> {
    const { padding } = this.#sender.caller.policy;
    const opening = route.queue.open();
    const lacksLanes = this.#model.pacesLanes && route.queue.terms?.lanes === undefined;
    if (lacksLanes || (opening === undefined && padding?.auto)) throw notMeasured();
    const tokens = await route.promptLength(job);
    this.#sender.signal.throwIfAborted();

    const leastMs =
      padding?.auto === false ? padding.ttftMs + padding.perPromptTokenMs * tokens : 0;
    const times = { startMs, notBeforeMs: startMs + leastMs };
    if (leastMs > this.#context.limits.firstTokenTimeoutMs) throw tooLongToWait();
    if (opening !== undefined && !route.queue.hasGivenUp) {
      this.#checkWait(opening, route, tokens);
      const lengths = { size: tokens, maxOutputTokens: job.request.maxOutputTokens };
      const ticket = opening.join(lengths, compilesGrammar(job) ? GRAMMAR_MS : 0);
      return { job, route, ticket, ...times };
    }

    // That makes it another job, which other replicas may be fit to take.
    const uncached = this.#narrowed(job.withoutReuse(), "no_reuse");
    route.freeSeat();
    const rerouted = await this.#routeOrWait(uncached, startMs);
    return { job: uncached, route: rerouted, ticket: undefined, ...times };
  }

  /** A refusal that depends on the replicas' state leaves no sooner than any reply could. */
  async #routeOrWait(job: Job, startMs: number): Promise<Route> {
    try {
      const route = this.#model.route(job, this.#sender);
      if (this.#model.picker) await route.consult(job);
      return route;
    } catch (refusal) {
      const { padding } = this.#sender.caller.policy;
      const isOfConfig =
        refusal instanceof GatewayError && refusal.code === "no_replica_for_tenant";
      const leastMs = isOfConfig || padding?.auto !== false ? 0 : padding.ttftMs;
      await this.#context.clock.sleepUntil(startMs + leastMs, this.#sender.signal);
      throw refusal;
    }
  }

  /** A tenant that has other work here may fill only its share of the longest wait. */
  #checkWait(opening: OpenQueue, route: Route, tokens: number): void {
    const { firstTokenTimeoutMs, stallTimeoutMs, tenantShare } = this.#context.limits;
    const { lanes, maxRunning } = route.queue.terms ?? {};
    if (maxRunning === 0) throw batchTooSmall();
    if (lanes !== undefined && tokens > lanes.maxPromptTokens) {
      throw promptTooLong(`Lanes here take ${lanes.maxPromptTokens} tokens (lanePacing).`);
    }
    const { total, alone } = opening.waitMs(tokens);
    if (alone > firstTokenTimeoutMs) throw tooLongToWait();
    const isShared = this.#sender.caller.neighbours.hasOtherTenants && route.tenantRequests > 1;
    // Outside lanes, prompts also stall every padded stream.
    const limitMs = lanes
      ? firstTokenTimeoutMs
      : Math.min(firstTokenTimeoutMs, stallTimeoutMs) * (isShared ? tenantShare : 1);
    if (total > Math.max(alone, limitMs)) throw queueTooLong();
  }

  async #released(booking: Booking): Promise<EventStream> {
    const { job, route, ticket, startMs, notBeforeMs } = booking;
    const { clock, limits, random, onOutcome } = this.#context;
    const { caller, signal, meter, permit } = this.#sender;
    const { padding } = caller.policy;
    const { queue } = route;
    // Not counted among the buffered bytes, where a second request could see how early it came.
    const recording = new Recording(new HeldReply(limits));
    const late = { first: false, later: false };
    const pacer = new Pacer(recording.held, {
      ticket: ticket ?? { tokensBy: () => Number.POSITIVE_INFINITY },
      queueTerms: queue.terms,
      startMs,
      notBeforeMs,
      intervalMs: padding?.tokenIntervalMs,
      phase: random(),
      limits,
      clock,
      signal,
      onLate(isFirst, spanMs) {
        queue.noteOverrun(spanMs);
        if (isFirst || !late.later) onOutcome(isFirst ? "overrun" : "missed_beat", spanMs);
        late[isFirst ? "first" : "later"] = true;
      },
    });

    if (isGuess(job)) permit.onRelease(queue.noteGuess(caller.principal));
    const end = (): void => {
      if (recording.isStopped) return;
      recording.stop();
      ticket?.end(Math.min(pacer.beatMs, clock.nowMs()), 0);
    };
    permit.onRelease(end);
    recording.record(this.#send(booking, recording));

    const release = async (isFirst: boolean): Promise<GenerationEvent> => {
      const arrival = await pacer.next();
      if ("error" in arrival) {
        if (isFirst && meter.latest && isEnginesFault(arrival.error)) {
          meter.latest.isFailureReleased = true;
        }
        throw arrival.error;
      }
      if (isFirst && !late.first) onOutcome("on_time");
      const event = padding === undefined ? arrival.event : withoutCounters(arrival.event);
      meter.latest?.released.note(event);
      return event;
    };
    const first = await release(true).catch((error) => {
      end();
      throw error;
    });
    route.noteFirstOutput();

    async function* events(): EventStream {
      try {
        let event = first;
        while (event.kind !== "finish") {
          yield event;
          event = await release(false);
        }
        end();
        yield event;
      } finally {
        end();
        route.freeSeat();
      }
    }
    return events();
  }

  async #send({ job, route, ticket }: Booking, recording: Recording): Promise<EventStream> {
    await ticket?.admitted;
    if (recording.isStopped) throw queueTooLong();
    return route.send(job, { keepsSeat: true, isQueued: ticket !== undefined });
  }
}

/** Any padded request that could hit on another caller's text may be one. */
function isGuess({ spec, resolved }: Job): boolean {
  return spec.padding !== undefined && !isPerUser(resolved.scope);
}

/** No length foretells the time that takes, and a domain shares the results. */
function compilesGrammar({ request }: Job): boolean {
  return grammarKindsOf(request).some((kind) => kind !== "offeredTools");
}

function tooLongToWait(): GatewayError {
  return promptTooLong("It is too long to be padded. Shorten it.");
}

function notMeasured(): GatewayError {
  const message = "The model's cold times are not measured yet. Try again shortly.";
  return new GatewayError("model_unavailable", message);
}

function batchTooSmall(): GatewayError {
  return new GatewayError(
    "isolation_unproven",
    "The model server runs too few requests at once to give each lane one. The operator can run " +
      "kvfence doctor.",
  );
}

function isEnginesFault(error: unknown): boolean {
  return error instanceof GatewayError && error.status >= 500 && error.code !== "engine_timeout";
}

function withoutCounters(event: GenerationEvent): GenerationEvent {
  if (event.kind !== "finish" || event.usage === undefined) return event;
  return { ...event, usage: { ...event.usage, cachedTokens: undefined } };
}
