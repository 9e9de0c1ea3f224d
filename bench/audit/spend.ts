import {
  type AuditSettings,
  comparisonsOf,
  floodRequestCount,
  usesStream,
  victimRequestCount,
} from "./plan.ts";
import type { Comparison } from "./samples.ts";

export interface Spend {
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
}

/**
 * What a run sends if it does not stop early, short of retries after a 429. Public text is taken at
 * 4 characters a token.
 */
export function spendOf(settings: AuditSettings, donePairs: readonly number[] = []): Spend {
  // Before the trials, two requests learn the tokenizer's rate and one tries each probe.
  let requests = 2 + settings.probes.length;
  let streams = 0;
  for (const [index, comparison] of comparisonsOf(settings).entries()) {
    const trials = 2 * Math.max(0, comparison.trialsPerArm - (donePairs[index] ?? 0));
    requests += trials * requestsInTrial(comparison, settings);
    if (usesStream(comparison.kind)) streams += trials;
  }
  const promptTokens = settings.promptTokens + Math.ceil((settings.publicPrompt?.length ?? 0) / 4);
  return {
    requests,
    promptTokens: requests * promptTokens,
    outputTokens: requests * settings.outputTokens + streams * settings.streamTokens,
  };
}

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
    case "frames":
      return 1;
    default:
      return planting + 1;
  }
}
