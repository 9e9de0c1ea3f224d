import { nearMissOf } from "../isolation/near-miss.ts";
import type { GenerationParts } from "../pipeline/generate.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";
import type { Deployment } from "./deployment.ts";

/** What a request for a model is given of the deployment. */
export function generationPartsOf(deployment: Deployment): GenerationParts {
  const { limits, clock, random, fleet, state, placer, validation, sessions } = deployment;
  const { metrics, trace, log, accounting, endorsements, broker, overruns } = deployment;
  return {
    limits,
    clock,
    random,
    overruns,
    fleet,
    state,
    sessions,
    endorsements,
    dispatch: broker,
    keyring: () => deployment.keyring,
    placer,
    validation,
    accounting,
    isTraced: trace !== undefined,
    onPadding(model, outcome, waitedMs) {
      metrics.countPadding(model, outcome);
      if (outcome !== "overrun") return;
      const fields = { model, waitedMs: Math.round(waitedMs ?? 0) };
      log.warn(fields, "a first token overran its padding deadline");
    },
  };
}

/** Hands a finished request for a model to all that charge, count or log it. */
export function recordGeneration(finished: RequestRecord, deployment: Deployment): void {
  const { accounting, placer, metrics, decisions, trace } = deployment;
  const { caller, model, meter, prices } = finished;
  if (caller && model && meter?.attempts) {
    accounting?.charge(caller, model, meter.billedTokens, prices);
  }
  // Like the bill, this follows what the caller was shown and when, so it tells of no padded hit.
  if (meter) accounting?.release(meter);
  finished.nearMiss = finished.job && nearMissOf(finished.job, placer.prompts);
  metrics.countRequest(finished);
  decisions.request(finished);
  trace?.add(finished);
}
