import type { Usage } from "../core/events.ts";
import type { AttemptUsage } from "./attempt-usage.ts";

export interface TokenCounts {
  readonly prompt: number;
  readonly cached: number;
  readonly output: number;
  /** Some of the work ended without the engine's final counts. */
  readonly isEstimate: boolean;
}

export const NO_TOKENS: TokenCounts = { prompt: 0, cached: 0, output: 0, isEstimate: false };

/** What one attempt is billed. It counts from its first token, when its prompt has been computed. */
export function billOf(attempt: AttemptUsage, estimatedPromptTokens: number): TokenCounts {
  // The caller gets nothing of an attempt that failed and was replaced.
  if (attempt.hasFailed && attempt.isReplaced) return NO_TOKENS;
  const { outputEvents, finish } = attempt.pace ? attempt.released : attempt.received;
  const known = finish ? { ...finish.usage } : countsWhenCutShort(attempt);
  const hasBegun = outputEvents > 0 || (known.promptTokens !== undefined && !attempt.hasFailed);
  if (!(finish || hasBegun)) return NO_TOKENS;

  const prompt = known.promptTokens ?? estimatedPromptTokens;
  // The reply's end could have shown any hit, and stopping must not cost more than finishing.
  const cached = known.cachedTokens ?? (finish ? 0 : prompt);
  return {
    prompt,
    cached: attempt.pace === "padding" ? 0 : cached,
    output: known.outputTokens ?? outputEvents,
    isEstimate: finish?.usage === undefined,
  };
}

/** How far an engine had got with a paced reply is just what is hidden, so nothing here depends on it. */
function countsWhenCutShort({ pace, released, usageSoFar }: AttemptUsage): Partial<Usage> {
  const soFar = usageSoFar?.() ?? {};
  return pace ? { promptTokens: released.promptTokens, cachedTokens: soFar.cachedTokens } : soFar;
}

export function plus(left: TokenCounts, right: TokenCounts): TokenCounts {
  return {
    prompt: left.prompt + right.prompt,
    cached: left.cached + right.cached,
    output: left.output + right.output,
    isEstimate: left.isEstimate || right.isEstimate,
  };
}
