import type { EngineLoad } from "../../engines/replica.ts";

/** Open requests, the tokens of their prompts, and those of them that are still to be computed. */
export type Work = readonly [requests: number, promptTokens: number, prefillTokens: number];

export const NO_WORK: Work = [0, 0, 0];

/** Costs are in tokens to prefill. An open request slows every step, and more so if it is long. */
const REQUEST_COST = 256;
const PROMPT_TOKEN_COST = 0.05;
/** A request that waits in an engine has its prompt still to compute. */
const WAITING_COST = 1024;
/** Past this share of its cache in use, an engine soon preempts requests. */
const CROWDED_CACHE_USE = 0.8;
const FULL_CACHE_COST = 16_384;
/** A cache that fewer requests fill is soon free, or holds what the plugin keeps for its callers. */
const CROWD_REQUESTS = 8;

export function plus(left: Work, right: Work, sign: 1 | -1 = 1): Work {
  return [left[0] + sign * right[0], left[1] + sign * right[1], left[2] + sign * right[2]];
}

export function costOf([requests, promptTokens, prefillTokens]: Work): number {
  return requests * REQUEST_COST + promptTokens * PROMPT_TOKEN_COST + prefillTokens;
}

/** What an engine's report adds to the work that the gateways have counted themselves. */
export function extraCostOf({ running, waiting, cacheUse }: EngineLoad, [requests]: Work): number {
  const unknownRequests = Math.max(0, running + waiting - requests);
  const crowding = Math.max(0, cacheUse - CROWDED_CACHE_USE) / (1 - CROWDED_CACHE_USE);
  const crowdingCost = crowding * Math.min(1, running / CROWD_REQUESTS) * FULL_CACHE_COST;
  return unknownRequests * REQUEST_COST + waiting * WAITING_COST + crowdingCost;
}

/** An account with no requests is forgotten. */
export function keep(accounts: Map<string, Work>, account: string, work: Work): void {
  if (work[0] > 0) accounts.set(account, work);
  else accounts.delete(account);
}
