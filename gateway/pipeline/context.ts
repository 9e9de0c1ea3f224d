import type { Prices } from "../../proto/config/usage.ts";
import type { Cancellation, Signal } from "../core/cancellation.ts";
import type { GatewayError } from "../core/errors.ts";
import type { GenerationEvent } from "../core/events.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { Dropped } from "../core/request.ts";
import type { Sharing } from "../engines/replica.ts";
import type { Recovery } from "../fleet/health/recovery.ts";
import type { FlowGuard } from "../guards/flow/guard.ts";
import type { Caller } from "../identity/caller.ts";
import type { Job } from "../isolation/job.ts";
import type { Permit } from "../limits/permit.ts";
import type { UsageMeter } from "../limits/usage-meter.ts";
import type { Note, RequestRecord, RequestSpan } from "../telemetry/request-record.ts";
import type { Call, JsonBody, Reply } from "./call.ts";

/** What the steps of one request share. They can add to its record, but not read it. */
export interface RequestContext<Who = Caller> {
  readonly caller: Who;
  readonly headers: RequestHeaders;
  readonly signal: Signal;
  readonly permit: Permit;
  readonly startedMs: number;
  readonly note: Note<RequestRecord>;
  readonly span?: RequestSpan;
  /** Absent where the gateway itself takes the answer. */
  readonly reply?: Reply;
  /** True once no fallback may answer in its place. */
  readonly keepsModel?: () => boolean;
  /** Told of a reply's first event and of its finish, as they leave. */
  readonly onDelivery?: (event: GenerationEvent) => void;
  /** By the model that answers, or whose error the caller gets. */
  handling?: Handling;
  recovery?: Recovery;
}

/** A request that came from a client. */
export interface Exchange<Who = Caller> extends RequestContext<Who> {
  readonly url: Call["url"];
  readonly signal: Cancellation;
  readonly reply: Reply;
  readBody(): Promise<JsonBody>;
  /** How to end a stream that has begun, so that the client sees an error. */
  errorFrame?: (error: GatewayError) => string;
}

/** How one model took a request. The reply's headers and the bill follow it, and the record gets a copy. */
export interface Handling {
  /** With the model's role. */
  readonly caller: Caller;
  readonly model: string;
  readonly fallbackFrom: string | undefined;
  readonly prices: Prices | undefined;
  readonly meter: UsageMeter;
  readonly dropped: Dropped;
  /** Its meter sums choices, each of which was charged and traced as it ended. */
  readonly isSettled?: boolean;
  guard?: FlowGuard;
  job?: Job;
  sharing?: Sharing;
  replica?: string;
}
