import type { ClientApi } from "../apis/api.ts";
import type { EventStream } from "../core/events.ts";
import { guarded } from "../guards/flow/guarded.ts";
import { heldToContract } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import { type Assignment, assign, checkedJob, type JobParts } from "./assignment.ts";
import { type BudgetParts, reserveBudget } from "./budget.ts";
import type { Exchange, RequestContext } from "./context.ts";
import { withImageFallback } from "./degrade.ts";
import { type DeliveryParts, fillerFor, sendStream, sendWhole } from "./delivery.ts";
import { startWithFallbacks } from "./fallback.ts";
import { type Intake, readIntake } from "./intake.ts";
import { checkEndUser, outputToReserve, priorityOf } from "./policy.ts";
import { setRoomAside } from "./reply-room.ts";
import { type SendingParts, sendingFor } from "./sending.ts";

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
  const { request, renderer, isStreamed } = intake.parsed;
  const priority = priorityOf(request, exchange.caller);
  if (request.priority !== undefined || priority === "batch") renderer.priority = priority;
  const filler = fillerFor(intake.parsed, exchange.caller);
  exchange.errorFrame = (error) => renderer.errorFrame(error, filler);
  setRoomAside(intake, exchange, parts.limits);

  const events = await startReply(intake, exchange, parts);
  if (isStreamed) await sendStream(events, { api, renderer, filler }, exchange, parts);
  else await sendWhole(events, renderer, exchange, parts);
}

/** Resolves at the first event that may leave. */
export async function startReply(
  intake: Intake,
  context: RequestContext,
  parts: GenerationParts,
): Promise<EventStream> {
  const first = assign(intake, context);
  const { request: asked } = intake.parsed;
  checkEndUser(asked, first.caller);
  await reserveBudget(first, context, parts);
  await context.permit.reserveTokens(intake.meter, outputToReserve(asked, first.caller));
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
  return { ...assignment, request: { ...request, traceParent, wantsEarlyCount } };
}
