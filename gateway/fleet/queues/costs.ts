import { type ColdPoint, coldMsAt } from "./cold-curve.ts";

/** Keeps an engine that answers at once from having tokens that take no time. */
const SHORTEST_STEP_MS = 0.01;
/** Code and most languages have fewer bytes to a token than the English that is measured. */
const MAX_BYTES_PER_TOKEN = 3;

/** What work takes on one replica when nothing is cached. No caller's request enters these. */
export interface Costs {
  /** In order of length. */
  readonly cold: readonly ColdPoint[];
  /** What one more short prompt adds to a batch of them. */
  readonly requestMs: number;
  /** A token of a short stream that runs alone. */
  readonly stepMs: number;
  /** What each further stream adds to a step. */
  readonly streamMs: number;
  /** What each token of a stream's context adds to a step. */
  readonly positionMs: number;
  readonly bytesPerToken: number;
}

/** The part of a first token's time that holds up no other request, such as the network's. */
export function latencyMs({ cold }: Costs): number {
  return coldMsAt(cold, 0);
}

/** For how long an uncached prompt keeps the engine from other work. */
export function promptMs(costs: Costs, tokens: number): number {
  return Math.max(0, coldMsAt(costs.cold, tokens) - latencyMs(costs)) + costs.requestMs;
}

/** One token for each of these streams, whose prompts have `contextTokens` together. */
export function stepMs(costs: Costs, streamCount: number, contextTokens: number): number {
  const othersMs = Math.max(0, streamCount - 1) * costs.streamMs;
  return Math.max(SHORTEST_STEP_MS, costs.stepMs + othersMs + contextTokens * costs.positionMs);
}

/** For a prompt that nobody has counted. */
export function estimatedTokens({ bytesPerToken }: Costs, bytes: number): number {
  return Math.ceil(bytes / Math.min(MAX_BYTES_PER_TOKEN, bytesPerToken));
}
