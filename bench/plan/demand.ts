import type { Design } from "../design.ts";

/** Where a figure comes from. One that rests on several has the weakest of their bases. */
export type Basis = "measured" | "replayed" | "assumed";

export function weakest(...bases: readonly Basis[]): Basis {
  return (["assumed", "replayed"] as const).find((basis) => bases.includes(basis)) ?? "measured";
}

export interface CurvePoint {
  /** For each replica. */
  readonly capacityTokens: number;
  readonly blockHitRatio: number;
}

/** What one design makes of the traffic. */
export interface DesignDemand {
  readonly design: Design;
  readonly basis: Basis;
  readonly blockHitRatio: number;
  readonly prefillTokens: number;
  /** The most tokens that its caches hold at once, over all replicas. */
  readonly cachedTokens: number;
  /** A prefix that running requests are known to hold one copy of between them. */
  readonly sharedTokens: number;
  readonly curve: readonly CurvePoint[];
}

/** The traffic to be served, from a fleet description or from a trace. */
export interface Demand {
  readonly description: string;
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokensPerRequest?: number;
  readonly outputBasis: Basis;
  readonly peakRequestsPerSecond?: number;
  readonly blockTokens: number;
  readonly designs: readonly DesignDemand[];
  readonly assumptions: readonly string[];
}
