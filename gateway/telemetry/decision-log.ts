import type { GatewayError } from "../core/errors.ts";
import type { Logger } from "../core/log.ts";
import type { Job } from "../engines/replica.ts";
import type { FlowGuard } from "../guards/flow/guard.ts";
import type { Caller } from "../identity/caller.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";

const FORMAT_VERSION = 1;

/** What is known about one request. It fills up as the request goes through the gateway. */
export interface Decision {
  readonly id: string;
  readonly route: string;
  caller?: Caller;
  /** Only a name from the config. */
  model?: string;
  job?: Job;
  meter?: UsageMeter;
  /** The rule that each discarded generation of a reader broke. */
  discarded?: readonly string[];
  guard?: FlowGuard;
  failure?: GatewayError;
  /** Counted from its arrival. */
  firstOutputMs?: number;
  durationMs?: number;
}

/** One JSON line for each request and admin action. No text from a prompt or a model enters it. */
export class DecisionLog {
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = log;
  }

  request(decision: Decision): void {
    const { id, route, caller, model, job, meter, discarded, failure, durationMs } = decision;
    const identity = caller?.identity;
    this.#write({
      version: FORMAT_VERSION,
      kind: "request",
      id,
      route,
      issuer: identity?.issuer,
      tenant: identity?.tenant,
      user: identity?.user,
      session: identity?.session,
      service: caller?.service,
      role: identity?.role,
      modelRole: identity?.modelRole,
      policies: caller?.policyNames,
      model,
      scope: job?.placement.scope,
      public: meter?.sharing?.publicUse,
      padded: job && job.spec.padding !== undefined,
      outcome: failure?.code ?? "ok",
      rule: failure?.rule,
      discarded,
      flow: decision.guard && flowFieldsOf(decision.guard),
      attempts: meter?.attempts,
      tokens: meter?.tokens,
      durationMs: durationMs && Math.round(durationMs),
    });
  }

  admin(action: string, target?: object, from?: string, failure?: GatewayError): void {
    const outcome = failure?.code ?? "ok";
    this.#write({ version: FORMAT_VERSION, kind: "admin", action, from, target, outcome });
    this.#log.flush();
  }

  #write(fields: object): void {
    this.#log.info(fields, "decision");
  }
}

/** A label's names come from the caller, so only their number is logged. */
function flowFieldsOf({ label, verdicts }: FlowGuard): object {
  return {
    sources: label?.sources.length,
    readers: label?.readers?.length,
    calls: verdicts.map((verdict) => ({
      outcome: verdict.rule ? "rejected" : "admitted",
      ...verdict,
    })),
  };
}
