import type { Stats__Output as Stats } from "../../proto/worker/generated/kvfence/v1/Stats.ts";
import type { Signal } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { EventStream, Usage } from "../core/events.ts";
import type { InferenceRequest } from "../core/request.ts";
import type { Job } from "../isolation/job.ts";
import type { Promises, ReplicaAssessment } from "./assessment.ts";
import type { ReplicaContext } from "./context.ts";
import type { Liveness } from "./liveness.ts";
import type { PrefixHolder } from "./prefix-holder.ts";

/**
 * What a request got from the public partition: `shared` with other domains, a private `copy` of a
 * registered prompt, or `none` because no prompt matched.
 */
export type PublicUse = "shared" | "copy" | "none";

export interface Sharing {
  readonly publicUse: PublicUse;
  /** How many tokens at its start are public, where that was shown for this very request. */
  readonly publicTokens?: number;
}

export interface Generation {
  readonly sharing: Sharing;
  readonly events: EventStream;
  /** Present if another replica computes its prompt. */
  readonly prefilledBy?: Replica;
  /**
   * The engine's counts until now, for a reply that is cut short. It has no `cachedTokens` only if the
   * engine may keep a hit to itself until the reply's end.
   */
  readonly usageSoFar?: () => Partial<Usage>;
}

export interface Prefiller {
  readonly replica: Replica;
  /** As `host:port`. */
  readonly endpoint: string;
}

/** A purge that has been stored, and so has already made its domains unreachable. */
export interface Purge {
  readonly tenant: string;
  readonly tags: readonly string[];
  readonly revision: number;
}

export interface KeptTokens {
  readonly keptTokens: number;
  readonly publicTokens: number;
  readonly usedTokens: number;
  /** Pinned by applications' prefixes. */
  readonly prefixTokens?: number;
}

export const PROBE_STATES = ["isolated", "leaks", "unproven", "unverified"] as const;

export interface LastProbe {
  readonly outcome: "isolated" | "leaks" | "noCache" | "unclear" | "failed";
  readonly atMs: number;
}

/** What is known of a replica in service, without asking it anything. */
export interface Standing {
  promises(): Promises | undefined;
  readonly lastProbe?: LastProbe;
  /** The prompt tokens that it has computed for warm-ups of public prompts. */
  readonly warmupTokens: number;
  /** The tokens of prefixes that it computed for readers, who were told that they were cached. */
  readonly missedPrefixTokens?: number;
  /** For an engine that can take our plugin. It has a `status` while the plugin is in use. */
  readonly pluginUse?: {
    readonly status: (KeptTokens & { canSplit?: boolean; ordersByPriority?: boolean }) | undefined;
  };
}

/** What an engine says of its own load, whoever sent it. */
export interface EngineLoad {
  readonly running: number;
  readonly waiting: number;
  /** The share of its KV cache that running requests hold. */
  readonly cacheUse: number;
}

/** One model server, behind its engine's adapter. */
export interface Replica {
  /** The same on every gateway. Never shown to callers. */
  readonly name: string;
  /** The tenant that it is dedicated to. */
  readonly pool: string | undefined;
  /** It has been checked and warmed, and can serve at least some jobs. */
  readonly isReady: boolean;
  /** Whether it really generates. Our own workers have none. */
  readonly liveness?: Liveness;
  /** Our own workers need no probe, and count as isolated. */
  readonly probeState: (typeof PROBE_STATES)[number];
  readonly standing: Standing;
  /** The most tokens that a prompt and its reply can have together, if it has said. */
  readonly contextTokens: number | undefined;
  /** A domain's marker is part of every prompt, so two domains never compute the same thing. */
  readonly marksPrompts?: boolean;
  /** How many numbers its embeddings have, if it has given one. */
  readonly vectorLength?: number;
  /** How many requests it is sure to run at once, whoever sends them. */
  readonly maxRunningRequests: number;
  /** The longest that its output waits for a lane's next slot. */
  readonly laneCycleMs?: number;
  /** How many data-parallel ranks its server has, each of them a replica. */
  readonly rankCount?: number;
  /** Changes whenever its server may have restarted. A string names that one run, and no other. */
  readonly incarnation?: string | object;
  /** Absent while it can share no prefix. */
  readonly prefixHolder?: PrefixHolder;
  /** Resolves after the first check, whatever it found. Rejects if trying again would not help. */
  start(): Promise<void>;
  /** For `kvfence check`, in place of `start`. It then refuses only what a sound, new engine would. */
  presumeSound?(): void;
  /** Takes up a reloaded config's callers and prompts. */
  update(context: ReplicaContext): void;
  /** Why this replica must not take the job now, if it must not. */
  refusalOf(job: Job): GatewayError | undefined;
  /**
   * Seals the job, which runs once its events are read. Aborting `signal` stops the engine's work.
   * `prefiller` computes the prompt, if one sealed form of the job is safe on both.
   */
  generate(job: Job, signal: Signal, prefiller?: Prefiller): Promise<Generation>;
  /** The tokens in the job's prompt, if the engine can say without running it. */
  countTokens(job: Job, signal: AbortSignal): Promise<number | undefined>;
  /** Answers the job's `tokenizing`. `onChunk` is shown the engine's answer as it comes. */
  tokenize?(job: Job, onChunk: (chunk: Buffer) => void, signal: Signal): Promise<object>;
  /** For `kvfence doctor`, in place of `start`. */
  assess(signal: AbortSignal): Promise<ReplicaAssessment>;
  /** Never rejects, and takes a bounded time. */
  readLoad?(): Promise<EngineLoad | undefined>;
  /** Only our own workers have these. */
  stats?(): Promise<WorkerStats | undefined>;
  /** Resolves with the number of blocks freed, on an engine that can free them. */
  purge?(purge: Purge): Promise<number | undefined>;
  close(): Promise<void>;
}

/** A kind of server, and what it can do. */
export interface Engine {
  replicaAt(context: ReplicaContext): Replica;
  /** The fields beyond the client API's own that may reach it. */
  readonly allowedFields: ReadonlySet<string>;
  /** What it could not do for this request. Throws the 400 for an allowed field that is malformed. */
  lacks(request: InferenceRequest): Lacks;
}

export type Lacks = Partial<
  Record<
    "images" | "logprobs" | "reasoning" | "continuation" | "bareEnding" | "tokenIds" | "echo",
    boolean
  >
>;

export function notReady(): GatewayError {
  return new GatewayError("model_unavailable", "The model is starting or down. Try again shortly.");
}

export function leaking(): GatewayError {
  return new GatewayError(
    "isolation_failed",
    "The model server let one domain reuse another's cache when it was probed, so it gets no " +
      "private traffic. The operator can run kvfence doctor.",
  );
}

export function unproven(): GatewayError {
  return new GatewayError(
    "isolation_unproven",
    "The model server has not been shown to keep domains apart on this route. The operator " +
      "can run kvfence doctor.",
  );
}

export interface WorkerStats extends Stats {
  /** By tenant. The common lane's name is empty, as no tenant's is. */
  readonly overrunsByLane: ReadonlyMap<string, number>;
}
