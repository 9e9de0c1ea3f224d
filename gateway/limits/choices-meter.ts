import type { Usage } from "../core/events.ts";
import { NO_TOKENS, plus, type TokenCounts } from "./bill.ts";
import { sumOf, UsageMeter } from "./usage-meter.ts";

export interface MeteredChoice {
  readonly meter: UsageMeter;
  /** An earlier choice pays for its prompt. Rates count it all the same, since they bound load. */
  readonly isPromptPaid: boolean;
}

/** The sum of a request's choices. It has no attempts of its own. */
export class ChoicesMeter extends UsageMeter {
  readonly #choices: readonly MeteredChoice[];

  constructor(choices: readonly MeteredChoice[]) {
    super(choices.reduce((sum, { meter }) => sum + meter.estimatedPromptTokens, 0));
    this.#choices = choices;
  }

  override get attempts(): number {
    return this.#choices.reduce((sum, { meter }) => sum + meter.attempts, 0);
  }

  override get usage(): Usage | undefined {
    const usages = this.#choices.flatMap(({ meter }) => meter.usage ?? []);
    return usages.reduce<Usage | undefined>(sumOf, undefined);
  }

  override get tokens(): TokenCounts {
    return this.#choices.map(({ meter }) => meter.tokens).reduce(plus, NO_TOKENS);
  }

  override get billedTokens(): TokenCounts {
    const bills = this.#choices.map(({ meter: { billedTokens }, isPromptPaid }) =>
      isPromptPaid ? { ...billedTokens, prompt: 0, cached: 0 } : billedTokens,
    );
    return bills.reduce(plus, NO_TOKENS);
  }

  override chargeFor(reservedTokens: number): number {
    const share = Math.ceil(reservedTokens / this.#choices.length);
    return this.#choices.reduce((sum, { meter }) => sum + meter.chargeFor(share), 0);
  }
}
