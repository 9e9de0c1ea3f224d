import { randomUUID } from "node:crypto";
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { ClientApi, Renderer } from "../apis/api.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import { asGatewayError } from "../core/log.ts";
import { nextTurn } from "../core/next-turn.ts";
import type { Job } from "../engines/replica.ts";
import { FlowGuard } from "../guards/flow/guard.ts";
import { labelHeader, labelOf } from "../guards/flow/wire.ts";
import { ReaderReply } from "../guards/reader/reader-reply.ts";
import { withModelRole } from "../identity/caller.ts";
import { applyPolicy, place, withRetractableScope } from "../isolation/placement.ts";
import type { ByteAccount } from "../limits/byte-budget.ts";
import { HeldReply } from "../limits/held-reply.ts";
import { Permit } from "../limits/permit.ts";
import { UsageMeter } from "../limits/usage-meter.ts";
import type { Deployment } from "../server/deployment.ts";
import { readJsonBody } from "../server/http/body.ts";
import { placementHeaders, sessionOf } from "../server/http/headers.ts";
import { errorHeaders, ReplyWriter } from "../server/http/reply-writer.ts";
import type { Decision } from "../telemetry/decision-log.ts";
import { traceRecordOf } from "../telemetry/trace-record.ts";
import { sendStream, sendWhole } from "./delivery.ts";
import { Dispatch } from "./dispatch.ts";

/** One request for a generation, from its first byte to its last. */
export class Exchange {
  readonly #deployment: Deployment;
  readonly #incoming: IncomingMessage;
  readonly #outgoing: ServerResponse;
  readonly #reply: ReplyWriter;
  readonly #decision: Decision;
  readonly #arrivedAtMs = Date.now();
  readonly #startedMs = performance.now();
  #permit: Permit | undefined;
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
    const release = (): void => this.#permit?.close(decision.meter, !!decision.failure);
    if (this.#dispatch === undefined) release();
    else this.#dispatch.end(release);
  }

  async #serve(api: ClientApi): Promise<void> {
    const deployment = this.#deployment;
    const { keyring, openRequests, admission, limits, fleet, state } = deployment;
    const { headers } = this.#incoming;
    const decision = this.#decision;
    const signal = openRequests.track(this.#outgoing);
    await nextTurn();
    decision.caller = await keyring.authenticate(headers);
    const permit = new Permit(admission, decision.caller);
    this.#permit = permit;
    await permit.enter(signal);

    const { body, sizeBytes } = await readJsonBody(this.#incoming, limits, {
      hold: permit,
      signal,
    });
    const { request: asked, isStreamed, renderer } = api.parse(body, limits);
    const label = labelOf(body, headers, limits);
    const model = fleet.modelFor(decision.caller, asked.model);
    const caller = withModelRole(decision.caller, model.role);
    const meter = new UsageMeter(sizeBytes);
    const dispatch = new Dispatch(model, caller.policy.padding, deployment, { signal, meter });
    this.#renderer = renderer;
    this.#dispatch = dispatch;
    decision.caller = caller;
    decision.meter = meter;
    decision.model = asked.model;

    const { request, contract, ignoredFields } = applyPolicy(asked, caller, model.engine);
    this.#ignoredFields = ignoredFields;
    const outputLimit = asked.maxOutputTokens && request.maxOutputTokens;
    await permit.reserveTokens(meter.estimatedPromptTokens, outputLimit);
    const revocations = state.leased ?? (await state.current());
    decision.guard = FlowGuard.for(label, caller, state);
    decision.guard?.checkPrompt(request, model.recipient, revocations);
    const owner = label ? withRetractableScope(caller) : caller;
    const job = place(request, owner, sessionOf(this.#incoming), revocations, deployment);
    dispatch.job = job;

    if (isStreamed) this.#reply.keepAlive(() => dispatch.maySend);
    const events = contract
      ? await this.#read(job, dispatch, new ReaderReply(contract, deployment.validation, signal))
      : this.#guarded(await dispatch.generate(job), permit);
    const destination = { writer: this.#reply, renderer, onEvent: this.#note };
    if (isStreamed) await sendStream(events, destination);
    else await sendWhole(events, destination, new HeldReply(limits, permit));
    this.#trace(job, meter);
  }

  async #read(job: Job, dispatch: Dispatch, reader: ReaderReply): Promise<EventStream> {
    this.#decision.discarded = reader.discarded;
    await reader.checkSchema(job);
    const events = reader.events(job, (retry) => dispatch.generate(retry));
    return this.#decision.guard?.readerEvents(events) ?? events;
  }

  #guarded(events: EventStream, hold: ByteAccount): EventStream {
    const { limits } = this.#deployment;
    return this.#decision.guard?.plannerEvents(events, new HeldReply(limits, hold)) ?? events;
  }

  #headers(): OutgoingHttpHeaders {
    const job = this.#dispatch?.job;
    const { id, meter, guard } = this.#decision;
    const headers = job ? placementHeaders(job, meter?.sharing, this.#ignoredFields) : {};
    headers["x-request-id"] = id;
    if (job && guard?.label) headers["kvfence-label"] = labelHeader(guard.label);
    // The client's next request then goes through its load balancer afresh.
    if (this.#deployment.openRequests.isDraining) headers.connection = "close";
    return headers;
  }

  readonly #note = (event: GenerationEvent): void => {
    this.#decision.firstOutputMs ??= performance.now() - this.#startedMs;
    const isTraced = this.#deployment.trace && (event.kind === "text" || event.kind === "toolCall");
    if (isTraced) this.#replyText += event.text;
  };

  #trace(job: Job, { usage }: UsageMeter): void {
    const { trace, secret } = this.#deployment;
    if (trace === undefined || usage === undefined) return;
    const finished = { job, arrivedAtMs: this.#arrivedAtMs, replyText: this.#replyText, usage };
    trace.add(traceRecordOf(secret, finished));
  }
}
