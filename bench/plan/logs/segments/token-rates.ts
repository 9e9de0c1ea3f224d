import type { Part } from "../entry.ts";

/** What a template typically adds for each message, for traces that cannot show it. */
const USUAL_OPENING_TOKENS = 5;
export const USUAL_CHARACTERS_PER_TOKEN = 4;

/** How a trace's characters turn into tokens. */
export interface TokenRates {
  readonly perCharacter: number;
  /** The template's tokens before each message, and before the reply. */
  readonly perOpening: number;
}

export function opensMessage({ kind }: Part): boolean {
  return kind !== "more";
}

/** Fits the rates to the token counts that the engine reported, by least squares. */
export class TokenRateFit {
  // Sums of products of characters, openings and tokens. One made-up message keeps it solvable.
  readonly #sums = { cc: 0, co: 0, oo: 1, ct: 0, ot: USUAL_OPENING_TOKENS };

  add(parts: readonly Part[], promptTokens: number): void {
    const characters = parts.reduce(
      (sum, part) => sum + (part.kind === "reply" ? 0 : part.characters),
      0,
    );
    const openings = parts.filter(opensMessage).length;
    this.#sums.cc += characters * characters;
    this.#sums.co += characters * openings;
    this.#sums.oo += openings * openings;
    this.#sums.ct += characters * promptTokens;
    this.#sums.ot += openings * promptTokens;
  }

  rates(): TokenRates {
    const { cc, co, oo, ct, ot } = this.#sums;
    if (cc === 0)
      return { perOpening: USUAL_OPENING_TOKENS, perCharacter: 1 / USUAL_CHARACTERS_PER_TOKEN };
    const fitted = (cc * ot - co * ct) / (cc * oo - co * co);
    // Mixed languages can push the fit anywhere, and no template is outside this range.
    const perOpening = Math.round(Math.min(32, Math.max(1, fitted || USUAL_OPENING_TOKENS)));
    return {
      perOpening,
      perCharacter: Math.min(4, Math.max(0.05, (ct - co * perOpening) / cc)),
    };
  }
}
