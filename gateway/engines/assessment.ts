import { PROMISES } from "../../proto/report/promises.ts";
import type { Caller } from "../identity/caller.ts";

export interface Claim {
  readonly holds: boolean;
  /** By what means it holds, or why it does not. */
  readonly how: string;
}

export interface Finding {
  /** An `error` is something that the config promises and the replica cannot keep. */
  readonly severity: "error" | "note";
  readonly problem: string;
  readonly fix: string;
}

/** What is claimed of a promise, and what to do about it. */
export interface Assessment {
  readonly claim: Claim;
  readonly findings: readonly Finding[];
}

/** What one request shape gets: the public partition, a private copy of the prompt, or a refusal. */
export interface ShapeOutcome {
  readonly shape: string;
  readonly outcome: "shared" | "copy" | "refused";
}

/** How much of a first turn on one public prompt is computed once for all. */
export interface PromptShare {
  readonly prompt: string;
  readonly tenant?: string;
  /** Of its registered tools. */
  readonly toolCount: number;
  readonly effort?: string;
  readonly sharedTokens: number;
  /** With a one-word question, and no marker. */
  readonly promptTokens?: number;
}

export { PROMISES };

export type Promises = Record<keyof typeof PROMISES, Claim>;

/** What `kvfence doctor` found on one replica. */
export interface ReplicaAssessment {
  readonly reachable: boolean;
  readonly version?: string;
  /** Absent for a replica that could not be reached. */
  readonly promises?: Promises;
  readonly shapes: readonly ShapeOutcome[];
  /** On stock engines. */
  readonly shares?: readonly PromptShare[];
  readonly findings: readonly Finding[];
}

export const holds = (how: string): Claim => ({ holds: true, how });
export const fails = (how: string): Claim => ({ holds: false, how });

export const NO_PUBLIC_PROMPTS: Claim = fails("no public prompt is registered");

/** A replica judges P2 by system texts alone. This adds the entries that have turns or a `prompt`. */
export function withOperatorPrefixes(promises: Promises, areAllWarm: boolean): Promises {
  const { P2 } = promises;
  if (P2 !== NO_PUBLIC_PROMPTS && (areAllWarm || !P2.holds)) return promises;
  const own = areAllWarm ? holds("each entry is warmed") : fails("some are not shared");
  return { ...promises, P2: own };
}

export function unreachable(problem: string, fix: string): ReplicaAssessment {
  return { reachable: false, shapes: [], findings: [{ severity: "error", problem, fix }] };
}

/** Padding is the gateway's own work, so it holds on every engine alike. */
export function paddingClaim(callers: readonly Caller[]): Claim {
  const count = callers.filter(({ policy }) => policy.padding !== undefined).length;
  if (count === 0) return fails("no policy pads");
  return holds(`for ${count} of ${callers.length} keys, with overruns limited for each caller`);
}
