// Finds the token sequences to pin for a prefix. As with public prompts, safety does not rest on them.

import { commonLength } from "../../../../../kvcache/prefix-cache.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput, TextInput } from "../../../../core/request.ts";
import { continuationsOf, continued } from "../../wire/request/continuations.ts";
import { FILLERS } from "../../wire/request/own-requests.ts";
import { type OpeningRules, tokensOf } from "./openings.ts";

/** A further opening must add more than the tokens with which a template ends a few turns of filler. */
const MIN_GAIN_TOKENS = 48;

/**
 * The first is the start that all of its readers have. Window and Mamba layers resume only where a
 * warm-up ended, so it is kept even if a longer one starts with it. Each other is a form in which the
 * template writes more of the prefix before the filler, or writes it differently.
 */
export async function openingsOfPrefix(
  input: ChatInput | TextInput,
  given: OpeningRules,
  signal: Signal,
): Promise<number[][] | "refused"> {
  const openings: number[][] = [];
  const addsEnough = (tokens: readonly number[]): boolean => {
    if (openings.length === 0) return tokens.length >= given.blockTokens;
    const knownTokens = Math.max(...openings.map((each) => commonLength(each, tokens)));
    return tokens.length - knownTokens >= Math.max(given.blockTokens, MIN_GAIN_TOKENS);
  };

  let isRefused = true;
  for (const how of continuationsOf(input)) {
    const one = await tokensOf(continued(input, how, FILLERS[0]), given, signal);
    isRefused &&= one.length === 0;
    if (!addsEnough(one)) continue;
    const other = await tokensOf(continued(input, how, FILLERS[1]), given, signal);
    // The last token that the two have in common could merge with what a reader sends next.
    const fixedStart = one.slice(0, Math.max(0, commonLength(one, other) - 1));
    if (addsEnough(fixedStart)) openings.push(fixedStart);
  }
  return isRefused ? "refused" : openings;
}
