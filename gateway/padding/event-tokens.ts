import type { QueueTerms } from "../fleet/queues/queue.ts";
import type { Arrival } from "./recording.ts";

/** Shorter text counts as one token, or the gaps in a stream would show how long its tokens are. */
const LONGEST_TOKEN = 24;
/** What a model writes around a call's name, which the engine's parser holds back. */
const CALL_SYNTAX_TOKENS = 32;
const DENSE_CHARACTERS_PER_TOKEN = 2;

/** The tokens that the engine made for an event, after the `earlierTokens` of its reply. */
export function tokensFor(arrival: Arrival, earlierTokens: number, terms?: QueueTerms): number {
  if ("error" in arrival) return 1;
  const { event } = arrival;
  if (event.kind === "finish") return Math.max(1, (event.usage?.outputTokens ?? 0) - earlierTokens);

  const name = event.kind === "toolCall" ? event.name : undefined;
  const { length } = event.text;
  const perToken = Math.min(DENSE_CHARACTERS_PER_TOKEN, terms?.costs.bytesPerToken ?? 1);
  if (name !== undefined) return CALL_SYNTAX_TOKENS + Math.ceil((name.length + length) / perToken);
  // Under the worker's own lanes, an event holds all the text of a slot.
  if (terms?.cycleMs) return Math.max(1, Math.ceil(length / terms.costs.bytesPerToken));
  return length > LONGEST_TOKEN ? Math.ceil(length / perToken) : 1 + (event.silentTokens ?? 0);
}
