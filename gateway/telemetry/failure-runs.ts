import { CALENDAR } from "../core/calendar.ts";
import type { ErrorCode } from "../core/errors.ts";
import {
  type Failure,
  type Fortunes,
  isOnlyCaller,
  MAX_FAILURES,
  REMEMBERED_MS,
} from "../fleet/health/outcomes.ts";
import type { RequestRecord } from "./request-record.ts";

/** Stands for the model of requests that failed before they had one. */
export const NO_MODEL = "";

/** Each replica's outcomes follow the engines' errors, and the rest are limits doing their job. */
const UNCOUNTED: ReadonlySet<ErrorCode> = new Set([
  "engine_failed",
  "engine_timeout",
  "client_closed",
  "overloaded",
  "rate_limited",
  "too_many_requests",
  "budget_exceeded",
]);

export interface RequestFailure extends Failure {
  /** Its status was 4xx. */
  readonly isRefusal: boolean;
}

interface Run {
  workedAtMs: number;
  /** The first, and the latest. */
  failures: RequestFailure[];
}

/** For the status page: the errors that each model's callers have had since one was last answered. */
export class FailureRuns {
  readonly #runs = new Map<string, Run>();

  count({ model = NO_MODEL, failure, caller, meter }: RequestRecord): void {
    const nowMs = CALENDAR.nowMs();
    if (failure === undefined) {
      // A count of tokens may succeed while nothing can be generated.
      if (!meter?.attempts) return;
      this.#end(model, nowMs);
      this.#end(NO_MODEL, nowMs);
      return;
    }
    const { status, code, rule } = failure;
    if (UNCOUNTED.has(code)) return;
    const run = this.#runOf(model);
    if (isOver(run, nowMs)) run.failures = [];
    run.failures.push({
      atMs: nowMs,
      // A message may hold the name of a field, which is a caller's text.
      reason: `${status} ${code}${rule && rule !== code ? ` (${rule})` : ""}`,
      tenant: caller?.identity.tenant ?? "",
      principal: caller?.principal ?? "",
      isConclusive: caller === undefined || isOnlyCaller(caller),
      isRefusal: status < 500,
    });
    if (run.failures.length > MAX_FAILURES) run.failures.splice(1, 1);
  }

  read(): [model: string, Fortunes<RequestFailure>][] {
    const nowMs = CALENDAR.nowMs();
    return Array.from(this.#runs, ([model, run]) => [
      model,
      { workedAtMs: run.workedAtMs, failures: isOver(run, nowMs) ? [] : [...run.failures] },
    ]);
  }

  #end(model: string, nowMs: number): void {
    const run = this.#runOf(model);
    run.workedAtMs = nowMs;
    run.failures.length = 0;
  }

  #runOf(model: string): Run {
    const run = this.#runs.get(model) ?? { workedAtMs: Number.NEGATIVE_INFINITY, failures: [] };
    this.#runs.set(model, run);
    return run;
  }
}

function isOver({ failures }: Run, nowMs: number): boolean {
  return nowMs - (failures.at(-1)?.atMs ?? nowMs) > REMEMBERED_MS;
}
