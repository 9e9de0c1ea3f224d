import type { Signal } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import type { ByteAccount, ByteBudget } from "./byte-budget.ts";
import type { Places } from "./places.ts";
import type { Quota, Rates } from "./rates.ts";
import type { UsageMeter } from "./usage-meter.ts";

/** Set aside for a reply whose request names no output limit. The rest is charged afterwards. */
const USUAL_OUTPUT_TOKENS = 256;

export interface Admission {
  readonly places: Places;
  readonly rates: Rates;
  readonly buffers: ByteBudget;
}

/** All that one request has taken from the limits, so that it can be given back in one step. */
export class Permit implements ByteAccount {
  readonly #admission: Admission;
  readonly #caller: Caller;
  #hasPlace = false;
  #isClosed = false;
  #heldBytes = 0;
  #tokenQuotas: readonly Quota[] = [];
  #reservedTokens = 0;

  constructor(admission: Admission, caller: Caller) {
    this.#admission = admission;
    this.#caller = caller;
  }

  /** Comes before the body is read, so that a refusal or a wait costs almost nothing. */
  async enter(signal: Signal): Promise<void> {
    const { rates, places } = this.#admission;
    const quotas = rates.quotasOf(this.#caller, "requests");
    if (quotas.length > 0) await rates.take(quotas, 1);
    const queued = places.enter(this.#caller, signal);
    if (queued) await queued;
    this.#hasPlace = true;
  }

  add(bytes: number): void {
    if (this.#isClosed) return;
    this.#admission.buffers.take(this.#caller.principal, bytes);
    this.#heldBytes += bytes;
  }

  /** Nothing to wait for where no token rate applies. */
  reserveTokens(promptTokens: number, outputLimit: number | undefined): Promise<void> | undefined {
    const { rates } = this.#admission;
    const quotas = rates.quotasOf(this.#caller, "tokens");
    if (quotas.length === 0) return undefined;
    const capacity = Math.floor(Math.min(...quotas.map((quota) => quota.capacity)));
    const neededTokens = promptTokens + (outputLimit ?? 1);
    if (neededTokens > capacity) {
      throw new GatewayError(
        "request_exceeds_quota",
        `This request needs about ${neededTokens} tokens, and its quota never holds more than ` +
          `${capacity}. Shorten the prompt, or lower the output limit.`,
      );
    }
    const tokens = Math.min(capacity, promptTokens + (outputLimit ?? USUAL_OUTPUT_TOKENS));
    return rates.take(quotas, tokens).then(() => {
      this.#tokenQuotas = quotas;
      this.#reservedTokens = tokens;
    });
  }

  /** Cached tokens are charged like any others, so that no quota can tell a hit from a miss. */
  close(meter: UsageMeter | undefined, wasCutShort: boolean): void {
    const { places, rates, buffers } = this.#admission;
    this.#isClosed = true;
    buffers.giveBack(this.#caller.principal, this.#heldBytes);
    if (this.#hasPlace) places.leave(this.#caller);

    // How far an engine had got when a padded reply was cut short is just what padding hides.
    const keepsReserve = wasCutShort && this.#caller.policy.padding && meter?.attempts !== 0;
    if (this.#reservedTokens === 0 || meter === undefined || keepsReserve) return;
    const { prompt, output } = meter.tokens;
    rates.correct(this.#tokenQuotas, prompt + output - this.#reservedTokens);
  }
}
