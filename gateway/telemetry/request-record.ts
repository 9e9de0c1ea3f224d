import type { GatewayError } from "../core/errors.ts";
import type { Dropped, InferenceRequest } from "../core/request.ts";
import type { Sharing } from "../engines/replica.ts";
import type { FlowGuard } from "../guards/flow/guard.ts";
import type { Tally } from "../guards/labels/call-verdict.ts";
import type { Caller } from "../identity/caller.ts";
import type { Job } from "../isolation/job.ts";
import type { NearMiss, PrefixMiss } from "../isolation/near-miss.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";

/** Adds to a record. Steps get this in place of the record, so that nothing they decide can rest on it. */
export type Note<Facts> = (facts: Partial<Facts>) => void;

export function noteIn<Facts extends object>(record: Facts): Note<Facts> {
  return (facts) => void Object.assign(record, facts);
}

/** A request's OpenTelemetry spans. */
export interface RequestSpan {
  readonly traceId: string;
  /** Gives the `traceparent` for the engine. */
  beginInference(request: InferenceRequest, engine: string): string | undefined;
  endInference(errorCode: string | undefined, replica: string | undefined): void;
  /** Once the record is whole. There is no status if the client left before one was sent. */
  end(status: number | undefined): void;
}

/** A tool call that came to `/mcp`. It holds only names from the config and the lock file. */
export interface DispatchRecord extends Tally {
  /** `unknown` means that it was sent, and that no whole answer came. */
  outcome?: "rejected" | "held" | "done" | "failed" | "unknown";
  server?: string;
  tool?: string;
  recipients?: readonly string[];
  rule?: string;
  argument?: string;
  observed?: string;
  canary?: string;
  /** What went wrong with the server. */
  reason?: string;
  sessionFrom: string;
  approval?: string;
  checks?: readonly string[];
  approver?: string;
}

/** What is known about one request. Only the log, metrics, spans and the trace read it, once it has ended. */
export interface RequestRecord {
  readonly id: string;
  readonly route: string;
  /** On the gateway's monotonic clock. */
  readonly startedMs: number;
  caller?: Caller;
  /** Only a name from the config. */
  model?: string;
  /** The model that was asked for, where `model` is a fallback. */
  fallbackFrom?: string;
  traceId?: string;
  finishReason?: string;
  dropped?: Dropped;
  job?: Job;
  /** Of the latest attempt. */
  sharing?: Sharing;
  replica?: string;
  nearMiss?: { readonly prompt: { readonly name: string }; readonly reason: NearMiss["reason"] };
  /** Of an application's prefix. */
  prefixMiss?: PrefixMiss;
  meter?: UsageMeter;
  /** It sums choices, each of which was traced as it ended. */
  isSettled?: boolean;
  /** The rule that each discarded generation of a reader broke. */
  discarded?: readonly string[];
  guard?: FlowGuard;
  dispatch?: DispatchRecord;
  /** Empty unless a trace is being recorded, which hashes it. */
  replyText?: string;
  /** Of an admin action: what it was to act on, and the address that it came from. */
  target?: object;
  from?: string;
  failure?: GatewayError;
  /** Counted from its arrival. */
  firstOutputMs?: number;
  durationMs?: number;
}
