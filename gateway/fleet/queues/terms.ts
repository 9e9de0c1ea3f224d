import { isHttpModel, type ModelEntry, pacesLanes } from "../../../proto/config/models.ts";
import type { Replica } from "../../engines/replica.ts";
import type { Caller } from "../../identity/caller.ts";
import { laneCountOf, maxRunningPerLane } from "../../isolation/lanes.ts";
import type { Costs } from "./costs.ts";
import type { QueueTerms } from "./queue.ts";

/** The worker's `MIXED_PREFILL_TOKENS`, and llama.cpp's batch, which is the smallest of the engines'. */
const CHUNK_TOKENS = { worker: 32, http: 512 };

/** What the callers of some replicas ask of their queues. */
export interface Audience {
  /** Any of those whose replies wait. */
  readonly caller: Caller;
  /** The most that any of their policies has. */
  readonly headroom: number;
  /** Where the gateway keeps the lanes. */
  readonly laneCount: number | undefined;
}

/** Nothing if none of the callers has replies that wait. */
export function audienceOf(
  entry: ModelEntry,
  callers: readonly Caller[],
  isServed: (caller: Caller) => boolean,
): Audience | undefined {
  const hasLanes = pacesLanes(entry);
  const paced = callers.filter((each) => (hasLanes || each.policy.padding) && isServed(each));
  const [caller] = paced;
  if (caller === undefined) return undefined;
  return {
    caller,
    headroom: paced.reduce((most, { policy }) => Math.max(most, policy.padding?.headroom ?? 1), 1),
    laneCount: hasLanes ? laneCountOf(entry.lanes, callers) : undefined,
  };
}

export function termsOf(
  entry: ModelEntry,
  { maxRunningRequests, laneCycleMs = 0, contextTokens = Number.POSITIVE_INFINITY }: Replica,
  costs: Costs,
  { headroom, laneCount: count }: Audience,
): QueueTerms {
  const chunkTokens = CHUNK_TOKENS[isHttpModel(entry) ? "http" : "worker"];
  const terms = { costs, headroom, chunkTokens, cycleMs: laneCycleMs };
  if (count === undefined || !isHttpModel(entry))
    return { ...terms, maxRunning: maxRunningRequests };
  const { lanePacing } = entry;
  const maxPromptTokens = Math.min(lanePacing.maxPromptTokens, contextTokens);
  return {
    ...terms,
    maxRunning: maxRunningPerLane(lanePacing, count, maxRunningRequests),
    lanes: { ...lanePacing, maxPromptTokens, count },
  };
}
