// The id of a prefix's opening says enough for any gateway to tell, with no rendering of that prefix,
// whether the plugin holds all of it as the template writes it today.

import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";

const DIGEST_LENGTH = 32;

export interface OpeningFacts {
  /** Changes with the template, and with any date that it writes. */
  readonly templateTag: string;
  /** How many openings its prefix has. */
  readonly openingCount: number;
  readonly tokenCount: number;
}

export function openingIdOf(
  prefixId: string,
  tokens: readonly number[],
  { templateTag, openingCount }: Omit<OpeningFacts, "tokenCount">,
): string {
  const digest = sha256Hex(`${prefixId} ${tokens.join()}`).slice(0, DIGEST_LENGTH);
  return [templateTag, openingCount, tokens.length, digest].join("-");
}

export function factsIn(openingId: string): OpeningFacts {
  const [templateTag = "", openingCount, tokenCount] = openingId.split("-");
  return { templateTag, openingCount: Number(openingCount), tokenCount: Number(tokenCount) };
}
