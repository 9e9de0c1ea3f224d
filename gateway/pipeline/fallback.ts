import { type ErrorCode, GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import type { Model } from "../fleet/model.ts";
import { type Assignment, assign } from "./assignment.ts";
import type { RequestContext } from "./context.ts";
import type { IntakeParts } from "./intake.ts";

/** Failures of a model's servers. Any other would be the same on every model, or is the caller's to mend. */
const MODEL_FAILURES: ReadonlySet<ErrorCode> = new Set([
  "model_unavailable",
  "overloaded",
  "engine_failed",
  "engine_timeout",
  "isolation_failed",
  "isolation_unproven",
]);

/**
 * Starts the reply on the model that was asked for, or else on the first of its fallbacks that may
 * take it and does. If none does, the caller gets the first model's error.
 */
export async function startWithFallbacks(
  first: Assignment,
  context: RequestContext,
  { fleet }: IntakeParts,
  start: (assignment: Assignment) => Promise<EventStream>,
): Promise<EventStream> {
  try {
    return await start(first);
  } catch (error) {
    if (!(error instanceof GatewayError)) throw error;
    const isTooLong = error.code === "context_length_exceeded";
    if (!isTooLong && !MODEL_FAILURES.has(error.code)) throw error;
    const { caller, signal, reply, span } = context;
    for (const offer of fleet.fallbacksFor(caller, first.offer)) {
      // After a keep-alive, no header could name the model.
      if (signal.aborted || reply?.hasStarted || context.keepsModel?.()) break;
      if (isTooLong && !isLarger(offer.model, first.offer.model)) continue;
      span?.endInference(error.code, first.handling.replica);
      try {
        return await start(assign({ ...first, offer }, context, first.handling));
      } catch (thrown) {
        if (signal.aborted || !(thrown instanceof GatewayError)) throw thrown;
        span?.endInference(thrown.code, context.handling?.replica);
        context.handling = first.handling;
      }
    }
    throw error;
  }
}

/** A server that does not say how much it takes might cut the prompt short without a word. */
function isLarger(fallback: Model, first: Model): boolean {
  return (fallback.contextTokens ?? 0) > (first.contextTokens ?? Number.POSITIVE_INFINITY);
}
