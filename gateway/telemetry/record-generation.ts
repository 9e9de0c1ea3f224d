import type { Job, JobFactory } from "../isolation/job.ts";
import { nearMissOf, prefixMissOf } from "../isolation/near-miss.ts";
import type { DecisionLog } from "./decision-log.ts";
import type { Metrics } from "./metrics.ts";
import type { RequestRecord } from "./request-record.ts";
import type { TraceWriter } from "./trace-writer.ts";

export interface RecordingParts {
  readonly jobs: JobFactory;
  readonly metrics: Metrics;
  readonly decisions: DecisionLog;
  readonly trace: TraceWriter | undefined;
}

/** Hands a finished request for a model to all that count or log it. */
export function recordGeneration(record: RequestRecord, parts: RecordingParts): void {
  if (record.job) noteNearMisses(record, record.job, parts.jobs);
  parts.metrics.countRequest(record);
  parts.decisions.request(record);
  if (!record.isSettled) parts.trace?.add(record);
}

/** Only the operator's entries have names that may be logged and counted. */
function noteNearMisses(record: RequestRecord, job: Job, { prompts, prefixes }: JobFactory): void {
  record.nearMiss = nearMissOf(job, prompts);
  const miss = prefixMissOf(job, prefixes);
  if (miss?.prefix.registrant) record.prefixMiss = miss;
  else if (miss) record.nearMiss ??= { prompt: miss.prefix, reason: miss.reason };
}
