import type { Design } from "../../design.ts";

/** Where a figure comes from. One that rests on several has the weakest of their bases. */
export type Basis = "measured" | "replayed" | "assumed";

export function weakest(...bases: readonly Basis[]): Basis {
  return (["assumed", "replayed"] as const).find((basis) => bases.includes(basis)) ?? "measured";
}

/** Conversations are spread over `count` caches of this size each, which may be infinite. */
export interface Caches {
  readonly count: number;
  readonly capacityTokens: number;
  /** Under the plugin, private blocks are kept here, while public prompts stay in `capacityTokens`. */
  readonly hostTokens?: number;
  /** How many times a log's own users compete for each, where that is not once. */
  readonly crowding?: number;
}

export interface Hits {
  readonly blockHitRatio: number;
  /** The prefill that hits save, over all of the traffic. */
  readonly savedTokens: number;
  /** The most that the caches hold at once, all together. */
  readonly heldTokens: number;
}

export const NO_HITS: Hits = { blockHitRatio: 0, savedTokens: 0, heldTokens: 0 };

export interface CurvePoint {
  /** For each cache. */
  readonly capacityTokens: number;
  readonly blockHitRatio: number;
}

/** What one design makes of the traffic. */
export interface Reuse {
  readonly basis: Basis;
  /** A prefix that a replica's running requests are known to hold one copy of between them. */
  readonly sharedTokens: number;
  /** On a stock engine, which evicts what was used least recently. */
  inLru(caches: Caches): Hits;
  /** Under the plugin, which keeps blocks until they expire, and keeps no more once it is full. */
  inKeptShare(caches: Caches): Hits;
  curve(): CurvePoint[];
}

export function noReuse(basis: Basis): Reuse {
  return {
    basis,
    sharedTokens: 0,
    inLru: () => NO_HITS,
    inKeptShare: () => NO_HITS,
    curve: () => [],
  };
}

/** Requests that one fleet serves. */
export interface Demand {
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokensPerRequest?: number;
  readonly peakRequestsPerSecond?: number;
  /** Caches that the user chose, in place of one on each replica. */
  readonly givenCaches?: Caches;
  reuseUnder(design: Design): Reuse;
}

/** The demand of one tenant, or of each of `count` that are alike. */
export interface TenantDemand {
  readonly demand: Demand;
  readonly count: number;
}

/** An uncertain input, and the traffic at each end of its range. */
export interface TrafficRange {
  readonly input: string;
  readonly ends: readonly Traffic[];
  /** The ends fill in differently what a log leaves out. */
  readonly areReadings?: boolean;
}

/** All that is to be served, from a description or from a log. */
export interface Traffic extends Demand {
  readonly description: string;
  readonly basis: Basis;
  /** Over the mean rate. */
  readonly peakFactor?: number;
  readonly peakBasis: Basis;
  readonly outputBasis: Basis;
  readonly blockTokens: number;
  readonly designs: readonly Design[];
  /** Empty where there is only one, or too many to give each a replica. */
  tenants(): TenantDemand[];
  ranges(): TrafficRange[];
  readonly assumptions: readonly string[];
  /** Doubts that could change the whole plan. */
  readonly warnings: readonly string[];
  /** Isolation would look free whatever the truth. */
  readonly hidesSharing?: boolean;
}

/** How far the plan moves an uncertain rate or size, down and up. */
export const RANGE_FACTORS = [0.75, 1.25] as const;
export const RANGE_WORDS = "25% lower or higher";

/** As in the gateway and the plugin. */
export const DEFAULT_IDLE_TTL_SECONDS = 600;
