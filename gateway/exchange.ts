import type { IncomingMessage, ServerResponse } from "node:http";
import type { ClientApi, Renderer } from "./apis/api.ts";
import type { Deployment } from "./deployment.ts";
import { GatewayError } from "./errors.ts";
import { type EventStream, type GenerationEvent, sizeOf, type Usage } from "./events.ts";
import type { Job } from "./fleet/replica.ts";
import { readJsonBody } from "./http/body.ts";
import { placementHeaders, sessionOf } from "./http/headers.ts";
import { errorHeaders, ReplyWriter } from "./http/reply-writer.ts";
import { asGatewayError } from "./log.ts";
import { PaddedReply } from "./padding/padded-reply.ts";
import { admit, place } from "./placement.ts";
import { traceRecordOf } from "./trace/record.ts";

/** One request for a generation, from its first byte to its last. */
export class Exchange {
  readonly #deployment: Deployment;
  readonly #incoming: IncomingMessage;
  readonly #outgoing: ServerResponse;
  readonly #reply: ReplyWriter;
  #renderer: Renderer | undefined;
  #padded: PaddedReply | undefined;
  #modelName = "";
  #usage: Usage | undefined;
  /** Kept only while a trace is being recorded. */
  #replyText = "";

  constructor(deployment: Deployment, incoming: IncomingMessage, outgoing: ServerResponse) {
    this.#deployment = deployment;
    this.#incoming = incoming;
    this.#outgoing = outgoing;
    this.#reply = new ReplyWriter(outgoing, deployment.limits.slowReaderTimeoutMs);
  }

  /** Always answers, and never rejects. */
  async run(api: ClientApi): Promise<void> {
    const { metrics, log } = this.#deployment;
    let outcome = "ok";
    try {
      await this.#serve(api);
    } catch (thrown) {
      const error = asGatewayError(thrown, log);
      outcome = error.code;
      if (this.#reply.hasStarted) this.#reply.end(this.#renderer?.errorFrame(error));
      else this.#reply.json(error.status, api.errorBody(error), errorHeaders(error));
    }
    this.#padded?.end();
    metrics.countRequest(this.#modelName, outcome, this.#usage);
  }

  async #serve(api: ClientApi): Promise<void> {
    const { keyring, openRequests, limits, fleet } = this.#deployment;
    const arrivedAtMs = Date.now();
    const caller = keyring.authenticate(this.#incoming.headers);
    const signal = openRequests.track(this.#outgoing);
    const parsed = api.parse(await readJsonBody(this.#incoming, limits), limits);
    const model = fleet.model(parsed.request.model);
    this.#modelName = parsed.request.model;
    this.#renderer = parsed.renderer;

    const { request, ignoredFields } = admit(parsed.request, caller, model.engine);
    const placed = place(request, caller, sessionOf(this.#incoming), this.#deployment);
    const { padding } = caller.policy;
    this.#padded = padding && new PaddedReply(model, padding, this.#deployment, signal);
    const job = this.#padded ? await this.#padded.prepare(placed) : placed;
    Object.assign(this.#reply.headers, placementHeaders(job, ignoredFields));

    const generation = this.#padded ? this.#padded.generate(job) : model.generate(job, signal);
    const { events, publicUse } = await generation;
    this.#reply.headers["kvfence-public"] = publicUse;
    if (parsed.isStreamed) await this.#sendStream(events, parsed.renderer);
    else await this.#sendWhole(events, parsed.renderer);
    this.#trace(placed, arrivedAtMs);
  }

  #note(event: GenerationEvent): void {
    if (event.kind === "finish") this.#usage = event.withheldUsage ?? event.usage;
    else if (this.#deployment.trace && event.kind !== "reasoning") this.#replyText += event.text;
  }

  #trace(job: Job, arrivedAtMs: number): void {
    const { trace, secret } = this.#deployment;
    const usage = this.#usage;
    if (usage)
      trace?.add(traceRecordOf(secret, { job, arrivedAtMs, replyText: this.#replyText, usage }));
  }

  async #sendStream(events: EventStream, renderer: Renderer): Promise<void> {
    for await (const event of events) {
      this.#note(event);
      await this.#reply.stream(renderer.frames(event));
    }
    this.#reply.end();
  }

  async #sendWhole(events: EventStream, renderer: Renderer): Promise<void> {
    const { maxReplyBytes } = this.#deployment.limits;
    const held: GenerationEvent[] = [];
    let heldBytes = 0;
    for await (const event of events) {
      this.#note(event);
      heldBytes += sizeOf(event);
      if (heldBytes > maxReplyBytes) {
        throw new GatewayError("reply_too_large", `The reply passed ${maxReplyBytes} bytes.`);
      }
      held.push(event);
    }
    this.#reply.json(200, renderer.whole(held));
  }
}
