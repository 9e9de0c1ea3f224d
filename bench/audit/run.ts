import { serverRootOf } from "../../proto/input/server-url.ts";
import { RequestFailure } from "../chat-endpoint.ts";
import { AuditClient } from "./client.ts";
import { type AuditSettings, comparisonsOf, scheduleOf } from "./plan.ts";
import {
  type Header,
  SAMPLES_FORMAT,
  SAMPLES_VERSION,
  type Samples,
  type Trial,
} from "./samples.ts";
import { TrialRunner } from "./trials.ts";

const MAX_FAILURES_IN_A_ROW = 10;

export interface RunObserver {
  /** The keys work, and trials are about to begin. */
  onStart?(header: Header): void;
  onTrial?(trial: Trial, doneCount: number, totalCount: number): void;
}

/** Runs the trials one at a time. Aborting `signal` ends the run with the samples so far. */
export async function collectSamples(
  settings: AuditSettings,
  signal: AbortSignal,
  observer: RunObserver = {},
): Promise<Samples> {
  const header = headerOf(settings);
  const schedule = scheduleOf(header.comparisons, settings.seed);
  const client = new AuditClient(settings, signal);
  const runner = new TrialRunner(client, settings);
  const trials: Trial[] = [];
  try {
    await client.prepare();
    observer.onStart?.(header);
    let failuresInARow = 0;
    for (const slot of schedule) {
      const throttledBefore = client.throttledCount;
      const comparison = header.comparisons[slot.comparison];
      if (comparison === undefined) throw new Error("a schedule names only its own comparisons");
      const outcome = await runner.run(comparison, slot.arm).catch((error) => {
        if (error instanceof RequestFailure) return { failure: error.message };
        throw error;
      });
      const trial: Trial = {
        ...slot,
        ...outcome,
        throttled: client.throttledCount - throttledBefore || undefined,
      };
      trials.push(trial);
      observer.onTrial?.(trial, trials.length, schedule.length);

      failuresInARow = trial.failure === undefined ? 0 : failuresInARow + 1;
      if (failuresInARow === MAX_FAILURES_IN_A_ROW) {
        throw new Error(
          `${failuresInARow} trials failed in a row, the last because ${trial.failure}`,
        );
      }
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await client.close();
  }
  return { header, trials };
}

function headerOf(settings: AuditSettings): Header {
  const { model, seed, promptTokens, isStreamed, replicas, expectsPadding, alpha } = settings;
  return {
    format: SAMPLES_FORMAT,
    version: SAMPLES_VERSION,
    url: serverRootOf(settings.url),
    model,
    startedAt: new Date().toISOString(),
    seed,
    promptTokens,
    floodTokens: settings.experiments.includes("eviction") ? settings.floodTokens : undefined,
    hasPublicPrompt: settings.publicPrompt !== undefined,
    isStreamed,
    replicas,
    expectsPadding,
    alpha,
    timeUnit: "ms",
    comparisons: comparisonsOf(settings),
  };
}
