import type { Logger } from "../core/log.ts";
import type { FlowGuard } from "../guards/flow/guard.ts";
import { RetiredKey } from "../identity/keyring.ts";
import { degradedIn } from "./degraded.ts";
import type { RequestRecord } from "./request-record.ts";

const FORMAT_VERSION = 1;

/** One JSON line for each request and admin action. No text from a prompt or a model enters it. */
export class DecisionLog {
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = log;
  }

  request(record: RequestRecord): void {
    const { id, route, model, job, meter, discarded, failure, durationMs } = record;
    const { nearMiss, prefixMiss, firstOutputMs } = record;
    const caller = failure instanceof RetiredKey ? failure.holder : record.caller;
    const identity = caller?.identity;
    this.#write({
      version: FORMAT_VERSION,
      kind: "request",
      id,
      traceId: record.traceId,
      route,
      key: caller?.keyName,
      issuer: identity?.issuer,
      tenant: identity?.tenant,
      user: identity?.user,
      session: identity?.session,
      service: caller?.service,
      role: identity?.role,
      modelRole: identity?.modelRole,
      policies: caller?.policyNames,
      model,
      fallbackFrom: record.fallbackFrom,
      scope: job?.resolved.scope,
      public: record.sharing?.publicUse,
      publicPrompt: job?.promptName,
      nearMiss: nearMiss && { prompt: nearMiss.prompt.name, reason: nearMiss.reason },
      prefix: job?.applicationPrefix?.id,
      prefixMiss: prefixMiss && { prefix: prefixMiss.prefix.id, reason: prefixMiss.reason },
      replica: record.replica,
      padded: job && job.spec.padding !== undefined,
      outcome: failure?.code ?? "ok",
      rule: failure?.rule,
      degraded: degradedIn(record),
      discarded,
      flow: record.guard && flowFieldsOf(record.guard),
      dispatch: record.dispatch,
      attempts: meter?.attempts,
      tokens: meter?.tokens,
      billed: meter?.billedTokens,
      firstTokenMs: firstOutputMs && Math.round(firstOutputMs),
      durationMs: durationMs && Math.round(durationMs),
    });
  }

  admin({ route: action, target, from, failure }: RequestRecord): void {
    const outcome = failure?.code ?? "ok";
    this.#write({ version: FORMAT_VERSION, kind: "admin", action, from, target, outcome });
    this.#log.flush();
  }

  #write(fields: object): void {
    this.#log.info(fields, "decision");
  }
}

/** A label's names come from the caller, so only their number is logged. */
function flowFieldsOf({ label, verdicts, session, observed, retries, links }: FlowGuard): object {
  return {
    sources: label?.sources.length,
    readers: label?.readers?.length,
    sessionFrom: session?.from,
    isSessionLost: session?.isLost || undefined,
    observed,
    retries: retries || undefined,
    links,
    calls: verdicts.map((verdict) => ({
      outcome: verdict.rule ? "rejected" : "admitted",
      ...verdict,
    })),
  };
}
