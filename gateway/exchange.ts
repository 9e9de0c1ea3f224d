import { randomUUID } from "node:crypto";
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import { Ticket } from "./admission/ticket.ts";
import type { ClientApi, Renderer } from "./apis/api.ts";
import type { Decision } from "./decision-log.ts";
import type { Deployment } from "./deployment.ts";
import { Dispatch } from "./dispatch.ts";
import type { EventStream, GenerationEvent } from "./events.ts";
import { Tally } from "./fleet/tally.ts";
import { HeldReply } from "./held-reply.ts";
import { readJsonBody } from "./http/body.ts";
import { placementHeaders, sessionOf } from "./http/headers.ts";
import { errorHeaders, ReplyWriter } from "./http/reply-writer.ts";
import { withModelRole } from "./identity/caller.ts";
import { asGatewayError } from "./log.ts";
import { admit, place } from "./placement.ts";
import { ReaderReply } from "./reader/reader-reply.ts";
import { traceRecordOf } from "./trace/record.ts";

/** One request for a generation, from its first byte to its last. */
export class Exchange {
  readonly #deployment: Deployment;
  readonly #incoming: IncomingMessage;
  readonly #outgoing: ServerResponse;
  readonly #reply: ReplyWriter;
  readonly #decision: Decision;
  readonly #arrivedAtMs = Date.now();
  readonly #startedMs = performance.now();
  #ticket: Ticket | undefined;
  #renderer: Renderer | undefined;
  #dispatch: Dispatch | undefined;
  #ignoredFields: readonly string[] = [];
  /** Kept only while a trace is being recorded. */
  #replyText = "";

  constructor(
    deployment: Deployment,
    route: string,
    incoming: IncomingMessage,
    outgoing: ServerResponse,
  ) {
    this.#deployment = deployment;
    this.#incoming = incoming;
    this.#outgoing = outgoing;
    this.#decision = { id: randomUUID(), route };
    this.#reply = new ReplyWriter(outgoing, deployment.limits, () => this.#headers());
  }

  /** Always answers, and never rejects. */
  async run(api: ClientApi): Promise<void> {
    const { metrics, decisions, log } = this.#deployment;
    const decision = this.#decision;
    try {
      await this.#serve(api);
    } catch (thrown) {
      const error = asGatewayError(thrown, log);
      decision.failure = error;
      if (this.#reply.hasStarted) this.#reply.end(this.#renderer?.errorFrame(error));
      else this.#reply.json(error.status, api.errorBody(error), errorHeaders(error));
    }
    decision.durationMs = performance.now() - this.#startedMs;
    decision.job = this.#dispatch?.job;
    metrics.countRequest(decision);
    decisions.request(decision);

    // A reply that the client has not taken is still in our memory.
    if (this.#reply.backlog) await this.#reply.backlog;
    const release = (): void => this.#ticket?.close(decision.tally, !!decision.failure);
    if (this.#dispatch === undefined) release();
    else this.#dispatch.end(release);
  }

  async #serve(api: ClientApi): Promise<void> {
    const deployment = this.#deployment;
    const { keyring, openRequests, admission, limits, fleet, state, validation } = deployment;
    const decision = this.#decision;
    const signal = openRequests.track(this.#outgoing);
    decision.caller = await keyring.authenticate(this.#incoming.headers);
    const ticket = new Ticket(admission, decision.caller);
    this.#ticket = ticket;
    await ticket.enter(signal);

    const { body, sizeBytes } = await readJsonBody(this.#incoming, limits, {
      hold: ticket,
      signal,
    });
    const { request: asked, isStreamed, renderer } = api.parse(body, limits);
    this.#renderer = renderer;
    const model = fleet.modelFor(decision.caller, asked.model);
    const caller = withModelRole(decision.caller, model.role);
    const tally = new Tally(sizeBytes);
    decision.caller = caller;
    decision.tally = tally;
    decision.model = asked.model;
    const effort = { signal, tally };
    const dispatch = new Dispatch(model, caller.policy.padding, deployment, effort);
    this.#dispatch = dispatch;

    const { request, contract, ignoredFields } = admit(asked, caller, model.engine);
    this.#ignoredFields = ignoredFields;
    const outputLimit = asked.maxOutputTokens && request.maxOutputTokens;
    await ticket.reserveTokens(tally.estimatedPromptTokens, outputLimit);
    const revocations = state.leased ?? (await state.current());
    const job = place(request, caller, sessionOf(this.#incoming), revocations, deployment);
    dispatch.job = job;
    if (isStreamed) this.#reply.keepAlive(() => dispatch.maySend);

    const reader = contract && new ReaderReply(contract, validation, signal);
    decision.discarded = reader?.discarded;
    if (reader) await reader.checkSchema(job);
    const events = reader
      ? reader.events(job, (retry) => dispatch.generate(retry))
      : await dispatch.generate(job);

    if (isStreamed) await this.#sendStream(events, renderer);
    else await this.#sendWhole(events, renderer, new HeldReply(limits, ticket));
    if (deployment.trace && tally.usage) {
      const arrivedAtMs = this.#arrivedAtMs;
      const finished = { job, arrivedAtMs, replyText: this.#replyText, usage: tally.usage };
      deployment.trace.add(traceRecordOf(deployment.secret, finished));
    }
  }

  #headers(): OutgoingHttpHeaders {
    const job = this.#dispatch?.job;
    const { id, tally } = this.#decision;
    const headers = job ? placementHeaders(job, tally?.publicUse, this.#ignoredFields) : {};
    headers["x-request-id"] = id;
    // The client's next request then goes through its load balancer afresh.
    if (this.#deployment.openRequests.isDraining) headers.connection = "close";
    return headers;
  }

  #note(event: GenerationEvent): void {
    this.#decision.firstOutputMs ??= performance.now() - this.#startedMs;
    const isTraced = this.#deployment.trace && (event.kind === "text" || event.kind === "toolCall");
    if (isTraced) this.#replyText += event.text;
  }

  async #sendStream(events: EventStream, renderer: Renderer): Promise<void> {
    for await (const event of events) {
      this.#note(event);
      const backlog = this.#reply.stream(renderer.frames(event));
      if (backlog) await backlog;
    }
    this.#reply.end();
  }

  async #sendWhole(events: EventStream, renderer: Renderer, size: HeldReply): Promise<void> {
    const held: GenerationEvent[] = [];
    for await (const event of events) {
      this.#note(event);
      size.count(event);
      held.push(event);
    }
    this.#reply.json(200, renderer.whole(held));
  }
}
