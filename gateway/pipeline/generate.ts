import { type ClientApi, type Renderer, readingHeaders } from "../apis/api.ts";
import { Filler } from "../apis/obfuscation.ts";
import type { EventStream } from "../core/events.ts";
import { plannerEvents } from "../guards/flow/planner-reply.ts";
import { readerEvents } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import type { Caller } from "../identity/caller.ts";
import { HeldReply } from "../limits/held-reply.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Accounting } from "../usage/accounting.ts";
import { withImageFallback } from "./degrade.ts";
import { deliver } from "./delivery.ts";
import { type DispatchParts, dispatcherFor } from "./dispatch.ts";
import { startWithFallbacks } from "./fallback.ts";
import { checkAndPlace, type Intake, type IntakeParts, takeIn } from "./intake.ts";
import type { Exchange } from "./lifecycle.ts";
import { checkEndUser, outputToReserve } from "./policy.ts";
import { worstCaseOf } from "./worst-case.ts";

export interface GenerationParts extends IntakeParts, DispatchParts {
  readonly validation: Validation;
  readonly isTraced: boolean;
  readonly accounting: Accounting | undefined;
}

/** One request for a generation, from its body to its last event. */
export async function generate(
  api: ClientApi,
  exchange: Exchange<Caller>,
  parts: GenerationParts,
): Promise<void> {
  const { call, permit, record } = exchange;
  const { limits, clock, fleet, accounting } = parts;

  const intake = await takeIn(readingHeaders(api, call.headers), exchange, parts);
  const { caller, meter } = intake;
  const { request: asked, isStreamed } = intake.parsed;
  const renderer = rendererFor(intake);
  exchange.errorFrame = (error) => renderer.errorFrame(error);
  checkEndUser(asked, caller);
  await accounting?.reserve(meter, {
    caller,
    worstCase: () =>
      worstCaseOf(intake, [intake.offer, ...fleet.fallbacksFor(exchange.caller, intake.offer)]),
    signal: call.signal,
    maxWaitMs: limits.maxQueueWaitMs,
  });
  await permit.reserveTokens(meter, outputToReserve(asked, caller));
  const events = await startWithFallbacks(intake, exchange, parts, (each) =>
    start(each, exchange, parts),
  );

  if (parts.isTraced) record.replyText = "";
  const held = isStreamed ? undefined : new HeldReply(limits, permit);
  await deliver(events, { reply: call.reply, renderer, record, clock }, held);
}

/** Sends the request to one model. Resolves at the first event that may leave. */
async function start(
  intake: Intake,
  exchange: Exchange<Caller>,
  parts: GenerationParts,
): Promise<EventStream> {
  const { call, permit, record } = exchange;
  const { offer, caller, meter, contract, dropped } = intake;
  const { limits, validation } = parts;
  const job = await checkAndPlace(observed(intake, record, parts), exchange, parts);

  const { signal, reply } = call;
  const dispatcher = dispatcherFor(offer.model, { caller, signal, permit, meter }, record, parts);
  const send = withImageFallback(dispatcher.send, dropped);
  if (intake.parsed.isStreamed) reply.keepAlive(dispatcher.maySend);
  const events = contract
    ? await readerEvents(job, contract, { caller, signal, validation, send, record })
    : await send(job);
  const { guard } = record;
  if (guard === undefined) return events;
  if (contract) return guard.readerEvents(events, contract);
  return plannerEvents(events, { guard, job, send, size: new HeldReply(limits, permit) });
}

/** Adds what tracing and usage ask of the engine. */
function observed(
  intake: Intake,
  { span }: RequestRecord,
  { accounting }: GenerationParts,
): Intake {
  if (span === undefined && !accounting?.wantsExactPrompts) return intake;
  const { request, offer, caller } = intake;
  const ownSpan = span?.beginInference(request, offer.model.engineName);
  // The engine's span would show the time that padding and lanes hide.
  const isPaced = caller.policy.padding !== undefined || offer.model.pacesLanes;
  const traceParent = isPaced ? undefined : ownSpan;
  const wantsEarlyCount = request.wantsEarlyCount || accounting?.wantsExactPrompts;
  return { ...intake, request: { ...request, traceParent, wantsEarlyCount } };
}

/** A policy can demand obfuscation. Otherwise the request decides, and then the policy. */
function rendererFor({ parsed, caller }: Intake): Renderer {
  const { renderer, isStreamed, wantsObfuscation } = parsed;
  const { obfuscation } = caller.policy;
  const isObfuscated = obfuscation || (wantsObfuscation ?? obfuscation ?? true);
  if (!isStreamed || !isObfuscated) return renderer;
  const filler = new Filler();
  return {
    frames: (event) => renderer.frames(event, filler),
    errorFrame: (error) => renderer.errorFrame(error, filler),
    whole: (events) => renderer.whole(events),
  };
}
