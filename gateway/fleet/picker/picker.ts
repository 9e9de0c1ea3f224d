import { randomBytes } from "node:crypto";
import { deriveOften } from "../../../kvcache/derive.ts";
import type { HttpModel } from "../../../proto/config/models.ts";
import { messageOf } from "../../../proto/input/input-error.ts";
import type { Signal } from "../../core/cancellation.ts";
import { within } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import type { EngineContext } from "../../engines/context.ts";
import type { Job } from "../../isolation/job.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { warmPrefixOf } from "../routing/warm-prefix.ts";
import { blind } from "./blinding.ts";
import { PickerClient } from "./client.ts";
import { endpointOf } from "./endpoint.ts";
import type { Answer, Exchange, Question } from "./exchange.ts";

const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;
const TOO_MANY_REQUESTS = 429;

/** The replicas that may take a job, and have a seat for it. */
export interface Candidates {
  readonly decoders: readonly ReplicaLoad[];
  readonly prefillers: readonly ReplicaLoad[];
}

/** An answer that has been checked. The picker counts the request there until `end`. */
export interface Picked {
  /** The fit ranks at the address that it named. There is at least one. */
  readonly loads: readonly ReplicaLoad[];
  readonly prefiller: string | undefined;
  noteFirstOutput(): void;
  end(): void;
}

type Context = Pick<EngineContext, "modelName" | "secret" | "clock" | "log">;

/** A model's endpoint picker. Its answers are advice: none can send a job where it may not go. */
export class Picker {
  /** Requests, by what came of asking. All but `picked` and `refused` were routed without it. */
  readonly counts = { picked: 0, refused: 0, declined: 0, unfit: 0, away: 0 };
  readonly #client: PickerClient;
  readonly #entry: HttpModel;
  readonly #context: Context;
  readonly #endpoints = new WeakMap<ReplicaLoad, string>();
  #answerCount = 0;
  #pauseMs = FIRST_PAUSE_MS;
  /** While it is away: when to try it next. */
  #trialAtMs: number | undefined;

  constructor(url: string, entry: HttpModel, context: Context) {
    this.#client = new PickerClient(url, entry.pickerCaFile, context.clock);
    this.#entry = entry;
    this.#context = context;
  }

  /**
   * A picker's index is one LRU for all tenants, and its scores follow everyone's load. So a
   * neighbour could move a tenant off the cache or the time that is kept for it.
   */
  serves(tenant: string, { replica }: ReplicaLoad): boolean {
    const { lanes, budgets } = this.#entry;
    const hasReserve = budgets.some((each) => each.tenant === tenant && each.reserveTokens);
    return lanes.length === 0 && replica.pool === undefined && !hasReserve;
  }

  /**
   * Undefined leaves the choice to the gateway, and a 429 is thrown. `candidates` is read again
   * when the answer has come, since a replica may have been closed meanwhile.
   */
  async ask(job: Job, candidates: () => Candidates, signal: Signal): Promise<Picked | undefined> {
    if (this.#trialAtMs !== undefined) {
      if (this.#context.clock.nowMs() >= this.#trialAtMs) void this.#try(candidates());
      return this.#without("away");
    }
    const exchange = this.#client.ask(this.#questionOf(job, candidates()));
    const answer = await this.#answerTo(exchange, signal);
    let picked: Picked | undefined;
    try {
      if (answer?.kind === "named") picked = this.#checked(answer, candidates(), exchange);
    } finally {
      // `candidates` throws if a reload has left the tenant no replicas.
      if (picked === undefined) exchange.end();
    }
    if (picked) {
      this.counts.picked++;
      return picked;
    }
    if (answer === undefined) return this.#without("away");
    if (answer.kind === "named") return this.#without("unfit");
    if (answer.status !== TOO_MANY_REQUESTS) return this.#without("declined");
    this.counts.refused++;
    const message = "The model's endpoint picker has no room for this request. Try again shortly.";
    throw new GatewayError("too_many_requests", message, { retryAfterMs: 1000 });
  }

  close(): void {
    this.#client.disconnect();
  }

  #questionOf(job: Job, candidates: Candidates): Question {
    const { request, spec, resolved } = job;
    const prefix = warmPrefixOf(job, candidates.decoders);
    const keyFields = prefix ? [resolved.domain, prefix.id] : [resolved.domain];
    const { secret } = this.#context;
    // The picker must find no match for a padded prompt, or its count of work would show a hit.
    const key =
      spec.padding === undefined && resolved.scope !== "request"
        ? Buffer.from(deriveOften(secret, "picker", keyFields), "hex")
        : randomBytes(32);
    const flow = deriveOften(secret, "picker flow", [spec.identity.tenant]).slice(0, 16);
    return {
      model: request.adapter ?? this.#model,
      prompt: blind(request.input, key, prefix?.input),
      maxOutputTokens: request.maxOutputTokens,
      endpoints: this.#endpointsOf(candidates),
      headers: {
        "x-llm-d-inference-fairness-id": flow,
        "x-llm-d-inference-objective": request.priority ?? "interactive",
      },
    };
  }

  async #answerTo(exchange: Exchange, signal: Signal): Promise<Answer | undefined> {
    const countBefore = this.#answerCount;
    const hangUp = (): void => exchange.end();
    signal.addEventListener("abort", hangUp);
    try {
      signal.throwIfAborted();
      const answer = await this.#inTime(exchange);
      this.#answerCount++;
      this.#pauseMs = FIRST_PAUSE_MS;
      return answer;
    } catch (error) {
      exchange.end();
      signal.throwIfAborted();
      // If it has answered others meanwhile, its flow control was only holding this one back.
      if (this.#answerCount === countBefore) this.#noteAway(error);
      return undefined;
    } finally {
      signal.removeEventListener("abort", hangUp);
    }
  }

  /** llm-d's subset ignores ports and can be turned off, so it may name what was not offered. */
  #checked(
    { endpoint, prefiller }: Extract<Answer, { kind: "named" }>,
    { decoders, prefillers }: Candidates,
    exchange: Exchange,
  ): Picked | undefined {
    const loads = decoders.filter((load) => this.#endpointOf(load) === endpoint);
    const isPrefillerFit =
      prefiller === undefined || prefillers.some((load) => this.#endpointOf(load) === prefiller);
    if (loads.length === 0 || !isPrefillerFit) return undefined;
    const noteFirstOutput = (): void => exchange.noteFirstOutput(endpoint);
    return { loads, prefiller, noteFirstOutput, end: () => exchange.end() };
  }

  #noteAway(error: unknown): void {
    if (this.#trialAtMs !== undefined) return;
    const fields = { reason: messageOf(error) };
    this.#context.log.warn(fields, "the picker is away, so the gateway routes by itself");
    this.#pause();
  }

  #pause(): void {
    this.#client.disconnect();
    this.#trialAtMs = this.#context.clock.nowMs() + this.#pauseMs;
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_PAUSE_MS);
  }

  /** The question is one of our own, so that no caller waits for a picker that is still away. */
  async #try(candidates: Candidates): Promise<void> {
    this.#trialAtMs = Number.POSITIVE_INFINITY;
    const exchange = this.#client.ask(trialQuestion(this.#model, this.#endpointsOf(candidates)));
    try {
      await this.#inTime(exchange);
      this.#trialAtMs = undefined;
      this.#context.log.info("the picker is back");
    } catch {
      this.#pause();
    } finally {
      exchange.end();
    }
  }

  #inTime({ answer }: Exchange): Promise<Answer> {
    return within(this.#entry.pickerTimeoutMs, answer, this.#context.clock);
  }

  #without(outcome: "away" | "unfit" | "declined"): undefined {
    this.counts[outcome]++;
  }

  get #model(): string {
    return this.#entry.upstreamModel ?? this.#context.modelName;
  }

  #endpointsOf({ decoders, prefillers }: Candidates): string[] {
    return [...new Set([...decoders, ...prefillers].map((load) => this.#endpointOf(load)))];
  }

  #endpointOf(load: ReplicaLoad): string {
    const endpoint = this.#endpoints.get(load) ?? endpointOf(load.address.url);
    this.#endpoints.set(load, endpoint);
    return endpoint;
  }
}

export function trialQuestion(model: string, endpoints: readonly string[]): Question {
  return { model, prompt: Buffer.from("kvfence"), maxOutputTokens: 1, endpoints };
}
