import type { Offer } from "../fleet/offer.ts";
import type { Accounting } from "../usage/accounting.ts";
import { type Counts, countsOf, largerOf } from "../usage/counts.ts";
import type { Assignment } from "./assignment.ts";
import type { RequestContext } from "./context.ts";
import type { IntakeParts } from "./intake.ts";

/** Stands for the context of a model whose engine and entry give none. */
const ASSUMED_CONTEXT_TOKENS = 131_072;
/** For what a chat template writes of its own, such as a default system prompt. */
const TEMPLATE_TOKENS = 256;

export interface BudgetParts extends IntakeParts {
  readonly accounting: Accounting | undefined;
}

/** Sets the request's worst case aside in any budget that applies, until `settleBudget`. */
export function reserveBudget(
  first: Assignment,
  { caller, signal }: RequestContext,
  { accounting, fleet, limits }: BudgetParts,
): Promise<unknown> | undefined {
  return accounting?.reserve(first.meter, {
    caller: first.caller,
    worstCase: () => worstCaseOf(first, [first.offer, ...fleet.fallbacksFor(caller, first.offer)]),
    signal,
    maxWaitMs: limits.maxQueueWaitMs,
  });
}

/** Like the bill, the release follows what the caller was shown and when, so it tells of no padded hit. */
export function settleBudget({ handling }: RequestContext, { accounting }: BudgetParts): void {
  if (handling === undefined || handling.isSettled) return;
  const { caller, model, meter, prices } = handling;
  if (meter.attempts > 0) accounting?.charge(caller, model, meter.billedTokens, prices);
  accounting?.release(meter);
}

/** The most that a request could be billed, on whichever of `offers` answers. No cache enters it. */
function worstCaseOf(assignment: Assignment, offers: readonly Offer[]): Counts {
  const { request, meter } = assignment;
  const generations = 1 + retriesOf(assignment);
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

function retriesOf({ contract, request, caller: { policy } }: Assignment): number {
  if (contract) return policy.reader.retries;
  return policy.onReject === "retry" && !request.pooling ? policy.rejectRetries : 0;
}
