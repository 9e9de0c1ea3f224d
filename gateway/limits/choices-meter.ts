import type { Usage } from "../core/events.ts";
import { NO_TOKENS, plus, type TokenCounts } from "./bill.ts";
import { sumOf, UsageMeter } from "./usage-meter.ts";

/** The sum of a request's choices. It has no attempts of its own. */
export class ChoicesMeter extends UsageMeter {
  readonly #meters: readonly UsageMeter[];

  constructor(meters: readonly UsageMeter[]) {
    super(meters.reduce((sum, meter) => sum + meter.estimatedPromptTokens, 0));
    this.#meters = meters;
  }

  override get attempts(): number {
    return this.#meters.reduce((sum, meter) => sum + meter.attempts, 0);
  }

  override get usage(): Usage | undefined {
    const usages = this.#meters.flatMap((meter) => meter.usage ?? []);
    return usages.reduce<Usage | undefined>(sumOf, undefined);
  }

  override get tokens(): TokenCounts {
    return this.#meters.map((meter) => meter.tokens).reduce(plus, NO_TOKENS);
  }

  override get billedTokens(): TokenCounts {
    return this.#meters.map((meter) => meter.billedTokens).reduce(plus, NO_TOKENS);
  }

  override chargeFor(reservedTokens: number): number {
    const share = Math.ceil(reservedTokens / this.#meters.length);
    return this.#meters.reduce((sum, meter) => sum + meter.chargeFor(share), 0);
  }
}
