import { CALENDAR } from "../../../core/calendar.ts";
import { type Fortunes, failuresIn } from "../../../fleet/health/outcomes.ts";
import { NO_MODEL, type RequestFailure } from "../../../telemetry/failure-runs.ts";
import { isBeyondOneCaller, MIN_FAILURES } from "./replica-troubles.ts";
import type { ThreadFacts } from "./thread-facts.ts";
import type { Trouble } from "./trouble.ts";

const MIN_REFUSALS = 10;
/** One client that loops on an error fills the gaps between others' answers. */
const UNANSWERED_MS = 30_000;
const REMEDY =
  "The decision log has each request, and the manual's API reference explains its error.";

/** Errors that every caller gets, though no replica has failed. */
export function callerTroubles({ failureRuns }: ThreadFacts): Trouble[] {
  return [...new Set(failureRuns.map(([model]) => model))].flatMap((model) => {
    const threads = failureRuns.flatMap(([name, run]) => (name === model ? [run] : []));
    return troubleOf(model, threads) ?? [];
  });
}

function troubleOf(
  model: string,
  threads: readonly Fortunes<RequestFailure>[],
): Trouble | undefined {
  if (threads.some(({ workedAtMs }) => CALENDAR.nowMs() - workedAtMs < UNANSWERED_MS)) return;
  const all = failuresIn(threads);
  const faults = all.filter(({ isRefusal }) => !isRefusal);
  const isFailing = faults.length >= MIN_FAILURES;
  if (!isFailing && all.length < MIN_REFUSALS) return;
  const shown = isFailing ? faults : all;
  const subject = model === NO_MODEL ? "Every request" : `Every request for ${model}`;
  return {
    title: `${subject} ${isFailing ? "fails" : "is refused"}`,
    cause: `callers get ${[...new Set(shown.map(({ reason }) => reason))].join(", ")}`,
    remedy: REMEDY,
    sinceMs: shown[0]?.atMs,
    isMild: !(isFailing && isBeyondOneCaller(faults)),
  };
}
