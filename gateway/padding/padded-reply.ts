import { AUTO_SLACK_MS, type Padding } from "../../proto/config/padding.ts";
import { GatewayError, unsupported } from "../core/errors.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import { hasImages } from "../core/request.ts";
import type { Job } from "../engines/replica.ts";
import type { AttemptContext } from "../fleet/attempt.ts";
import type { Model } from "../fleet/model.ts";
import { withoutReuse } from "../isolation/placement.ts";
import { HeldReply } from "../limits/held-reply.ts";
import type { Deployment } from "../server/deployment.ts";
import { sleepUntil } from "./precise-sleep.ts";
import { Recording } from "./recording.ts";
import { ReleaseSchedule } from "./schedule.ts";

/**
 * Makes a hit and a miss look the same from outside. It stands between the fleet and every client
 * API, and resolves or rejects no sooner than the deadline, so not even a header can leave early.
 */
export class PaddedReply {
  readonly #startMs = performance.now();
  readonly #model: Model;
  readonly #padding: Padding;
  readonly #deployment: Deployment;
  readonly #context: AttemptContext;
  #deadlineMs = 0;
  #freeSeat = (): void => {};

  /** The deadline counts from now. */
  constructor(model: Model, padding: Padding, deployment: Deployment, context: AttemptContext) {
    this.#model = model;
    this.#padding = padding;
    this.#deployment = deployment;
    this.#context = context;
  }

  /** Whether the deadline is known, and has come. */
  get isDue(): boolean {
    return this.#deadlineMs > 0 && performance.now() >= this.#startMs + this.#deadlineMs;
  }

  /** Sets the deadline, and returns the job to run: without reuse, if a miss could not meet it. */
  async prepare(job: Job): Promise<Job> {
    const { input } = job.request;
    if (input.kind === "chat" && hasImages(input)) {
      throw unsupported(
        "image_url",
        "is refused under padding, since an image's time cannot be foreseen",
      );
    }
    // With no replica to count it, the request is about to be refused, at the shortest deadline.
    const promptLength = await this.#model.promptLength(job, this.#context.signal);
    const coldMs = this.#model.calibration.coldMs(job.spec.identity.tenant, promptLength ?? 0);
    this.#deadlineMs = Math.max(1, deadlineMsOf(this.#padding, promptLength ?? 0, coldMs));

    const { limits, metrics, secret } = this.#deployment;
    if (this.#deadlineMs > limits.firstTokenTimeoutMs) {
      throw new GatewayError(
        "context_length_exceeded",
        "The prompt is too long to be padded. Shorten it.",
      );
    }
    if (promptLength === undefined) return withoutReuse(job, secret);
    if (coldMs !== undefined && coldMs <= this.#deadlineMs) return job;
    metrics.countPadding(job.request.model, "no_reuse");
    return withoutReuse(job, secret);
  }

  async generate(job: Job): Promise<EventStream> {
    const schedule = new ReleaseSchedule(
      this.#startMs,
      this.#deadlineMs,
      this.#padding.tokenIntervalMs,
    );
    const seatHold = new Promise<void>((resolve) => {
      this.#freeSeat = resolve;
    });
    const generation = this.#model.generate(job, { ...this.#context, seatHold });
    // Not counted among the buffered bytes, where a second request could see how early it came.
    const size = new HeldReply(this.#deployment.limits);
    const recording = new Recording(generation, size);
    const report = (outcome: "on_time" | "overrun" | "missed_beat"): void => {
      this.#deployment.metrics.countPadding(job.request.model, outcome);
      if (outcome !== "overrun") return;
      const fields = { model: job.request.model, deadlineMs: Math.round(this.#deadlineMs) };
      this.#deployment.log.warn(fields, "a first token overran its padding deadline");
    };

    // All work on an event is done before its wait, so that none is left to vary after it.
    const release = async (onScheduled?: () => void): Promise<GenerationEvent> => {
      const arrival = await recording.next();
      const dueMs = schedule.dueAt(arrival.atMs);
      if ("event" in arrival) onScheduled?.();
      const outcome = "event" in arrival ? { event: withoutCounters(arrival.event) } : arrival;
      await sleepUntil(dueMs, this.#context.signal);
      if ("error" in outcome) throw outcome.error;
      return outcome.event;
    };

    async function* events(first: GenerationEvent): EventStream {
      try {
        let event = first;
        while (event.kind !== "finish") {
          yield event;
          event = await release();
        }
        yield event;
        if (schedule.hasMissedBeat) report("missed_beat");
      } finally {
        recording.stop();
      }
    }
    const first = await release(() => report(schedule.hasOverrun ? "overrun" : "on_time"));
    return events(first);
  }

  /**
   * Call when the reply has ended, in whatever way. Only then, and not before the deadline, is its
   * place on a replica and in the gateway given back, so that a limit says nothing about a hit.
   */
  end(alsoRelease?: () => void): void {
    const release = (): void => {
      this.#freeSeat();
      alsoRelease?.();
    };
    const leftMs = this.#startMs + this.#deadlineMs - performance.now();
    if (leftMs > 0) setTimeout(release, leftMs).unref();
    else release();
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

function withoutCounters(event: GenerationEvent): GenerationEvent {
  if (event.kind !== "finish" || event.usage === undefined) return event;
  return { ...event, usage: { ...event.usage, cachedTokens: undefined } };
}
