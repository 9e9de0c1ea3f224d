import type { Offer } from "../fleet/offer.ts";
import { type Counts, countsOf, largerOf } from "../usage/counts.ts";
import type { Intake } from "./intake.ts";

/** Stands for the context of a model whose engine and entry give none. */
const ASSUMED_CONTEXT_TOKENS = 131_072;
/** For what a chat template writes of its own, such as a default system prompt. */
const TEMPLATE_TOKENS = 256;

/** The most that a request could be billed, on whichever of `offers` answers. No cache enters it. */
export function worstCaseOf(intake: Intake, offers: readonly Offer[]): Counts {
  const { request, meter } = intake;
  const generations = 1 + retriesOf(intake);
  const bills = offers.map(({ model: { contextTokens }, prices }) => {
    const limit = request.maxOutputTokens ?? contextTokens ?? ASSUMED_CONTEXT_TOKENS;
    const output = Math.min(limit, contextTokens ?? limit);
    // A token has at least one byte. A retry's prompt may hold the drafts before it.
    const longest = meter.estimatedPromptBytes + TEMPLATE_TOKENS + (generations - 1) * output;
    // Each input of an embedding or a rerank has the context to itself.
    const prompt = request.pooling ? longest : Math.min(longest, contextTokens ?? longest);
    const tokens = { prompt: generations * prompt, output: generations * output };
    return countsOf({ ...tokens, cached: 0, isEstimate: false }, prices);
  });
  return bills.reduce(largerOf);
}

function retriesOf({ contract, request, caller: { policy } }: Intake): number {
  if (contract) return policy.reader.retries;
  return policy.onReject === "retry" && !request.pooling ? policy.rejectRetries : 0;
}
