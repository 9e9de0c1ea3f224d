import { MAX_SIGNAL_REQUESTS, replyTokensOf } from "./experiments/content.ts";
import { fittingLengthsOf, MAX_SEARCH_TRIALS, SEVERAL_PROMPTS } from "./experiments/load-search.ts";
import {
  type AuditSettings,
  comparisonsOf,
  floodRequestCount,
  maxLoadTokensOf,
  usesStream,
  victimRequestCount,
} from "./plan.ts";
import type { Comparison, Samples } from "./samples.ts";
import { pairCountsOf } from "./schedule.ts";

export interface Spend {
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
}

/**
 * What a run sends if it does not stop early, short of retries after a 429. A load that is not yet
 * chosen is taken at its heaviest, and public text at 4 characters a token.
 */
export function spendOf(settings: AuditSettings, earlier?: Samples): Spend {
  const donePairs = earlier ? pairCountsOf(earlier) : [];
  // Before the trials, two requests learn the tokenizer's rate and one tries each probe.
  let requests = 2 + settings.probes.length;
  let furtherOutputTokens = 0;
  const load = { requests: 0, tokens: 0 };
  for (const [index, comparison] of comparisonsOf(settings).entries()) {
    const saved = earlier?.header.comparisons[index];
    let trials = 2 * Math.max(0, comparison.trialsPerArm - (donePairs[index] ?? 0));
    if (comparison.kind === "content") {
      const tries = saved?.signal ? 0 : MAX_SIGNAL_REQUESTS;
      const further = replyTokensOf(settings, saved?.signal) - settings.outputTokens;
      requests += tries;
      furtherOutputTokens += (tries + 2 * trials) * further;
    }
    if (comparison.kind === "loaded") {
      const { tokens = maxLoadTokensOf(settings), prompts = SEVERAL_PROMPTS } = saved?.load ?? {};
      const fitting = saved?.load ? [] : fittingLengthsOf(settings);
      if (!saved?.load) trials += MAX_SEARCH_TRIALS;
      load.requests += trials * prompts + fitting.length;
      load.tokens += fitting.reduce((sum, length) => sum + length, trials * tokens);
    }
    requests += trials * requestsInTrial(comparison, settings);
    if (usesStream(comparison.kind)) furtherOutputTokens += trials * settings.streamTokens;
  }
  const publicTokens = Math.ceil((settings.publicPrompt?.length ?? 0) / 4);
  const allRequests = requests + load.requests;
  return {
    requests: allRequests,
    promptTokens: requests * settings.promptTokens + load.tokens + allRequests * publicTokens,
    outputTokens: requests * settings.outputTokens + load.requests + furtherOutputTokens,
  };
}

/** But for the load of `loaded`. */
function requestsInTrial({ kind, question }: Comparison, settings: AuditSettings): number {
  const planting = victimRequestCount(settings.replicas);
  const flood = floodRequestCount(settings);
  switch (kind) {
    case "contention":
      return planting + 3;
    case "eviction-remove":
      return planting + flood + 2;
    case "eviction-reveal":
      return planting + 2 * flood;
    case "bystander":
      if (question === "hit") return planting + 2;
      // Otherwise, only one arm has a request beside the stream.
      return question === "length" ? 2 : 1.5;
    case "order":
      return planting + settings.queueDepth + 1;
    case "content":
      return planting + 2;
    case "frames":
      return 1;
    default:
      return planting + 1;
  }
}
