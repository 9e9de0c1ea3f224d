import { GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { Recovery } from "../fleet/health/recovery.ts";
import { guarded } from "../guards/flow/guarded.ts";
import { heldToContract } from "../guards/reader/reader-reply.ts";
import type { Validation } from "../guards/reader/validation.ts";
import { type Assignment, assign, checkedJob, type JobParts } from "./assignment.ts";
import { type BudgetParts, reserveBudget } from "./budget.ts";
import type { RequestContext } from "./context.ts";
import { withImageFallback } from "./degrade.ts";
import { type DeliveryParts, gather, type WholeReply } from "./delivery.ts";
import { startWithFallbacks } from "./fallback.ts";
import type { Intake } from "./intake.ts";
import { checkEndUser, outputToReserve } from "./policy.ts";
import { type SendingParts, sendingFor } from "./sending.ts";

export interface GenerationParts extends BudgetParts, JobParts, SendingParts, DeliveryParts {
  readonly validation: Validation;
}

/** Its client has had nothing yet, so a reply that an engine cuts short is generated afresh. */
export async function wholeReply(
  intake: Intake,
  context: RequestContext,
  parts: GenerationParts,
  admitted: Assignment | Promise<Assignment> = admit(intake, context, parts),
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
  return generateFor(await admitted);
}

/** Sets aside what the request may cost. */
export async function admit(
  intake: Intake,
  context: RequestContext,
  parts: GenerationParts,
): Promise<Assignment> {
  const first = assign(intake, context);
  const { request: asked } = intake.parsed;
  checkEndUser(asked, first.caller);
  await reserveBudget(first, context, parts);
  const outputTokens = outputToReserve(asked, first.caller);
  await context.permit.reserveTokens(intake.meter, outputTokens, first.request.narrowing.endUsers);
  context.recovery = new Recovery(!intake.parsed.isStreamed);
  return first;
}

/** Resolves at the first event that may leave. */
export function startReply(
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
