import type { ClientApi } from "../apis/api.ts";
import { GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { Recovery } from "../fleet/health/recovery.ts";
import { guarded } from "../guards/flow/guarded.ts";
import { heldToContract } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import { type Assignment, assign, checkedJob, type JobParts } from "./assignment.ts";
import { type BudgetParts, reserveBudget } from "./budget.ts";
import type { Exchange, RequestContext } from "./context.ts";
import { withImageFallback } from "./degrade.ts";
import {
  type DeliveryParts,
  fillerFor,
  gather,
  sendStream,
  sendWhole,
  type WholeReply,
} from "./delivery.ts";
import { startWithFallbacks } from "./fallback.ts";
import { type Intake, readIntake } from "./intake.ts";
import { checkEndUser, outputToReserve, priorityOf } from "./policy.ts";
import { setRoomAside } from "./reply-room.ts";
import { type SendingParts, sendingFor } from "./sending.ts";
import { ReplyKeeper } from "./storage.ts";

export interface GenerationParts extends BudgetParts, JobParts, SendingParts, DeliveryParts {
  readonly validation: Validation;
}

/** One request for a generation, from its body to its last event. */
export async function generate(
  api: ClientApi,
  exchange: Exchange,
  parts: GenerationParts,
): Promise<void> {
  const intake = await readIntake(api, exchange, parts);
  const { request, renderer, isStreamed, transcript } = intake.parsed;
  const priority = priorityOf(request, exchange.caller);
  if (request.priority !== undefined || priority === "batch") renderer.priority = priority;
  const filler = fillerFor(intake.parsed, exchange.caller);
  exchange.errorFrame = (error) => renderer.errorFrame(error, filler);
  setRoomAside(intake, exchange, parts.limits);

  const keep = intake.stored?.keep;
  const keeper = keep && transcript && new ReplyKeeper(transcript, keep);
  if (!isStreamed) {
    const whole = await wholeReply(intake, exchange, parts);
    if (keeper) await keeper.whole(whole.gathered);
    return sendWhole(whole, renderer, exchange);
  }
  const events = await startReply(await admit(intake, exchange, parts), exchange, parts);
  await sendStream(keeper?.streamed(events) ?? events, { api, renderer, filler }, exchange, parts);
}

/** Its client has had nothing yet, so a reply that an engine cuts short is generated afresh. */
export async function wholeReply(
  intake: Intake,
  context: RequestContext,
  parts: GenerationParts,
): Promise<WholeReply> {
  const generateFor = async (assignment: Assignment): Promise<WholeReply> => {
    try {
      return await gather(await startReply(assignment, context, parts), context, parts);
    } catch (error) {
      if (!(error instanceof GatewayError && context.recovery?.takeFreshStart(error))) throw error;
      const { handling, span, signal } = context;
      const { attempts } = intake.meter;
      span?.endInference(error.code, handling?.replica);
      return generateFor(assign(intake, context)).catch((later) => {
        if (signal.aborted || intake.meter.attempts > attempts) throw later;
        // No other replica could take it, so the first failure stands.
        context.handling = handling;
        throw error;
      });
    }
  };
  return generateFor(await admit(intake, context, parts));
}

/** Sets aside what the request may cost. */
async function admit(
  intake: Intake,
  context: RequestContext,
  parts: GenerationParts,
): Promise<Assignment> {
  const first = assign(intake, context);
  const { request: asked } = intake.parsed;
  checkEndUser(asked, first.caller);
  await reserveBudget(first, context, parts);
  await context.permit.reserveTokens(intake.meter, outputToReserve(asked, first.caller));
  context.recovery = new Recovery(!intake.parsed.isStreamed);
  return first;
}

/** Resolves at the first event that may leave. */
function startReply(
  first: Assignment,
  context: RequestContext,
  parts: GenerationParts,
): Promise<EventStream> {
  return startWithFallbacks(first, context, parts, (each) => startOnModel(each, context, parts));
}

async function startOnModel(
  assignment: Assignment,
  context: RequestContext,
  parts: GenerationParts,
): Promise<EventStream> {
  const { parsed, caller, contract, handling } = assignment;
  const { signal, permit, note, reply } = context;
  const { limits, validation } = parts;
  const { job, guard } = await checkedJob(observed(assignment, context, parts), context, parts);

  const toModel = sendingFor(assignment, context, parts);
  if (parsed.isStreamed) reply?.keepAlive(toModel.maySend);
  let send = withImageFallback(handling.dropped, toModel.send);
  send = heldToContract({ contract, caller, signal, validation, note }, send);
  send = guarded({ guard, contract, limits, permit }, send);
  return send(job);
}

/** Adds what tracing and usage ask of the engine. */
function observed(
  assignment: Assignment,
  { span }: RequestContext,
  { accounting }: GenerationParts,
): Assignment {
  if (span === undefined && !accounting?.wantsExactPrompts) return assignment;
  const { request, offer, caller } = assignment;
  const ownSpan = span?.beginInference(request, offer.model.engineName);
  // The engine's span would show the time that padding and lanes hide.
  const isPaced = caller.policy.padding !== undefined || offer.model.pacesLanes;
  const traceParent = isPaced ? undefined : ownSpan;
  const wantsEarlyCount = request.wantsEarlyCount || accounting?.wantsExactPrompts;
  // On Node 20, adding a key after a spread makes a new hidden class, which slows every later read.
  return { ...assignment, request: Object.assign({}, request, { traceParent, wantsEarlyCount }) };
}
