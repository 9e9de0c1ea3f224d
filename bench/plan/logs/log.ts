import type { Identity } from "../../../kvcache/domain.ts";

/** One request of any log, with stand-in ids that are equal where its text was. */
export interface LoggedRequest {
  readonly atMs: number;
  readonly identity: Identity;
  /** A session that the caller named, which narrows its domain under every design. */
  readonly namedSession?: string;
  /** The same for the requests that the gateway would route to one replica. */
  readonly conversation: string;
  /**
   * The prompt's segments, and then the reply's if a later turn could repeat it. An id is a whole
   * number below 2^53. It stands for its segment and for everything before that.
   */
  readonly ids: readonly number[];
  /** Each segment's length. */
  readonly tokens: readonly number[];
  /** How many of the segments are the prompt's, and how many of those are a public prompt's. */
  readonly promptSegments: number;
  readonly publicSegments: number;
  /** The public prompt and its audience, where there are public segments. */
  readonly partition?: string;
  /** As the log gives them. Prompt tokens that no segment holds are always computed. */
  readonly promptTokens: number;
  readonly outputTokens: number;
}

/** The start of a prompt that is worth registering. Nothing here holds any of it. */
export interface Opening {
  /** Where its first request is in the log, so that the operator can look it up. */
  readonly line: number;
  /** For a folder. */
  readonly file?: string;
  readonly tokens: number;
  readonly requests: number;
  readonly users: number;
  /** The prefill that it saves beyond the shorter openings, under scope `user` with an unlimited cache. */
  readonly savedTokens: number;
  /** The room that it takes on each replica, beyond the shorter openings. */
  readonly pinnedTokens: number;
  /** Only the operator can share text among tenants. */
  readonly registrant: "operator" | "application";
}

/** A log that has been checked from end to end, and can be read again. */
export interface Log {
  /** Completes "from …", such as "a Mooncake trace". */
  readonly title: string;
  readonly requestCount: number;
  readonly segmentCount: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly durationSeconds: number;
  /** In the busiest minute, or over the whole of a shorter log. */
  readonly peakRequestsPerSecond: number | undefined;
  /** Why that may be far from the real peak, if it may. */
  readonly peakWarning?: string;
  /** The cache's block, from `--block-tokens` or the format. A hit is rounded down to these. */
  readonly blockTokens: number;
  /** The names of the designs that it can tell apart. */
  readonly designs: readonly string[];
  /** Those of them whose figures rest on an assumption about identities or text. */
  readonly assumedDesigns: readonly string[];
  readonly openings: readonly Opening[];
  readonly assumptions: readonly string[];
  /** Doubts that could change the whole plan. */
  readonly warnings: readonly string[];
  readonly hidesSharing: boolean;
  /** The same requests sharing as little and as much as they might, where the log does not say. */
  readonly otherReadings: readonly Log[];
  /** Gives each request to `visit` in time order, and shows progress under `activity`. */
  read(activity: string, visit: (request: LoggedRequest) => void): Promise<void>;
}
