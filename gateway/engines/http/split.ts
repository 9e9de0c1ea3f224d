// llm-d's sidecar sends one body to the prefiller and then to the decoder, so it must be safe on both.

import { isDeepStrictEqual } from "node:util";
import type { Sealed } from "./wire/request/sealed.ts";

/** What one of the two replicas made of a job, by its own verdicts. */
export interface Side {
  readonly sealed: Sealed;
  /** Differs between servers that were seen to render differently. */
  readonly template: string | undefined;
}

/**
 * Undefined unless both would have sent the same prompt in the same namespace. The decoder caches
 * what it is handed under its own tokens, so a marker's two proofs must also have found one opening.
 */
export function sealedForBoth(decoder: Side, prefiller: Side): Sealed | undefined {
  if (!isDeepStrictEqual(essenceOf(decoder), essenceOf(prefiller))) return undefined;
  const { sealed } = decoder;
  const onMiscount = (): void => {
    sealed.onMiscount?.();
    prefiller.sealed.onMiscount?.();
  };
  const pluginTerms = sealed.pluginTerms && withPrefillerOwner(sealed, prefiller.sealed);
  const takesPriority = sealed.takesPriority && prefiller.sealed.takesPriority;
  return { ...sealed, pluginTerms, takesPriority, onMiscount };
}

function essenceOf({ sealed, template }: Side): unknown[] {
  const { prompt, salt, opening, renderedTokens, pluginTerms } = sealed;
  return [prompt, salt, opening?.tokenCount, renderedTokens, pluginTerms === undefined, template];
}

/** An owner's caps are parts of one server's room, and the two may have different amounts. */
function withPrefillerOwner(decoder: Sealed, prefiller: Sealed): string {
  const termsOf = ({ pluginTerms = "{}" }: Sealed): { owner?: object } => JSON.parse(pluginTerms);
  return JSON.stringify({ ...termsOf(decoder), prefillerOwner: termsOf(prefiller).owner });
}
