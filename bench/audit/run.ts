import { RequestFailure } from "../chat-endpoint.ts";
import { AuditClient } from "./client.ts";
import { headerOf } from "./header.ts";
import { type MetricsSource, watchLoad } from "./load.ts";
import type { AuditSettings } from "./plan.ts";
import {
  type Ending,
  type Line,
  nextPairAfter,
  type Outcome,
  type Samples,
  type Trial,
} from "./samples.ts";
import { type PlannedTrial, Schedule } from "./schedule.ts";
import { runTrial } from "./trials.ts";
import { tunedComparisons } from "./tuning.ts";

const MAX_FAILURES_IN_A_ROW = 10;

export interface RunOptions {
  /** Samples to continue, which `checkResumable` has passed. */
  readonly earlier?: Samples;
  readonly metrics?: MetricsSource;
  /** The first comes once the keys are known to work. */
  onLine?(line: Line): void;
  /** Before a search, which has no progress to show. */
  onSearch?(boundary: string): void;
  onProgress?(doneCount: number, totalCount: number): void;
}

/** Runs the trials one at a time. Aborting `signal` ends the run with the samples so far. */
export async function collectSamples(
  settings: AuditSettings,
  signal: AbortSignal,
  { earlier, metrics, onLine, onSearch, onProgress }: RunOptions = {},
): Promise<Samples> {
  const client = new AuditClient(settings, signal, earlier?.header.record?.scopes);
  const trials: Trial[] = [];
  const endings: Ending[] = [];
  let start: Samples = earlier ?? { header: headerOf(settings), trials: [] };
  try {
    const endLoad = await watchLoad(metrics);
    await client.prepare();
    const comparisons = await tunedComparisons(client, earlier?.header.comparisons, onSearch);
    if (earlier) {
      const resumed = { at: new Date().toISOString(), comparisons };
      const header = { ...earlier.header, comparisons };
      const resumption = { at: resumed.at, firstPair: nextPairAfter(earlier.trials) };
      start = { ...earlier, header, resumptions: [...(earlier.resumptions ?? []), resumption] };
      onLine?.({ resumed });
    } else {
      const found = { server: client.serverName, scopes: client.scopes.expected };
      start = { ...start, header: headerOf(settings, found, comparisons) };
      onLine?.(start.header);
    }

    const schedule = new Schedule(start, settings.stopsEarly);
    try {
      for await (const trial of trialsOf(schedule, start, client)) {
        trials.push(trial);
        onLine?.(trial);
        onProgress?.(trials.length, trials.length + schedule.leftCount);
      }
    } finally {
      const ended = await endLoad(client.requestCount);
      endings.push(ended);
      onLine?.({ ended });
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await client.close();
  }
  return {
    ...start,
    trials: start.trials.concat(trials),
    endings: [...(start.endings ?? []), ...endings],
  };
}

async function* trialsOf(
  schedule: Schedule,
  { header }: Samples,
  client: AuditClient,
): AsyncGenerator<Trial> {
  async function run(planned: PlannedTrial): Promise<Trial> {
    const throttledBefore = client.throttledCount;
    const narrowedBefore = client.scopes.narrowedCount;
    const comparison = header.comparisons[planned.comparison];
    if (comparison === undefined) throw new Error("a schedule names only its own comparisons");
    const outcome = await runTrial(client, comparison, planned.arm).catch((error): Outcome => {
      if (!(error instanceof RequestFailure)) throw error;
      failuresInARow++;
      return { failure: error.message };
    });
    if (outcome.values) failuresInARow = 0;
    return {
      ...planned,
      ...outcome,
      throttled: client.throttledCount - throttledBefore || undefined,
      narrowed: client.scopes.narrowedCount > narrowedBefore || undefined,
    };
  }

  let failuresInARow = 0;
  for (let planned = schedule.next(); planned; planned = schedule.next()) {
    const trial = await run(planned);
    schedule.note(trial);
    yield trial;
    if (failuresInARow === MAX_FAILURES_IN_A_ROW)
      throw new Error(
        `${failuresInARow} trials failed in a row, the last because ${trial.failure}`,
      );
  }
}
