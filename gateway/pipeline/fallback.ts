import { type ErrorCode, GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import type { Caller } from "../identity/caller.ts";
import { assign, type Intake, type IntakeParts } from "./intake.ts";
import type { Exchange } from "./lifecycle.ts";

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
  intake: Intake,
  exchange: Exchange<Caller>,
  parts: IntakeParts,
  start: (intake: Intake) => Promise<EventStream>,
): Promise<EventStream> {
  try {
    return await start(intake);
  } catch (error) {
    if (!(error instanceof GatewayError && MODEL_FAILURES.has(error.code))) throw error;
    const { call, record } = exchange;
    const { caller, model, prices, dropped, job, guard, sharing, replica } = record;
    for (const offer of parts.fleet.fallbacksFor(exchange.caller, intake.offer)) {
      // After a keep-alive, no header could name the model.
      if (call.signal.aborted || call.reply.hasStarted) break;
      record.span?.endInference(error.code);
      Object.assign(record, { fallbackFrom: model, sharing: undefined, replica: undefined });
      try {
        return await start(assign(intake, offer, exchange));
      } catch (thrown) {
        if (call.signal.aborted || !(thrown instanceof GatewayError)) throw thrown;
        record.span?.endInference(thrown.code);
        Object.assign(record, {
          caller,
          model,
          prices,
          dropped,
          job,
          guard,
          sharing,
          replica,
          fallbackFrom: undefined,
        });
      }
    }
    throw error;
  }
}
