import type { JobFactory } from "../isolation/job.ts";
import { nearMissOf } from "../isolation/near-miss.ts";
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
  record.nearMiss = record.job && nearMissOf(record.job, parts.jobs.prompts);
  parts.metrics.countRequest(record);
  parts.decisions.request(record);
  parts.trace?.add(record);
}
