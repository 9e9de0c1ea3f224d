import type { Priority } from "../../proto/config/policies.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { turnInCrowd } from "../core/next-turn.ts";
import type { Caller } from "../identity/caller.ts";
import type { ByteAccount, ByteBudget } from "./byte-budget.ts";
import type { Seat } from "./commons.ts";
import { LARGE_BODY_BYTES, type LargeBodies, type ParsingSteps } from "./large-bodies.ts";
import type { Places } from "./places.ts";
import type { Quota, RateLevels, Rates, Unit } from "./rates.ts";
import type { UsageMeter } from "./usage-meter.ts";

/** Set aside for a reply whose request names no output limit. The rest is charged afterwards. */
export const USUAL_OUTPUT_TOKENS = 256;

/** What all of a gateway's callers draw on. */
export interface Resources {
  readonly places: Places;
  readonly rates: Rates;
  readonly bytes: ByteBudget;
  readonly largeBodies: LargeBodies;
}

/** What reading a body needs of its request's permit. */
export type BodyPermit = Pick<Permit, "add" | "parseHeavy" | "turnToParse">;

/** All that one request holds. Whichever way the request ends, `close` gives it all back. */
export class Permit implements ByteAccount {
  /** Those that it has taken, each with the model's seating that gave it. */
  readonly seats: { readonly seating: object; readonly seat: Seat }[] = [];
  /** As they stood when it was let in or refused, so nothing that an engine did is in them. */
  rateLevels: RateLevels | undefined;
  readonly #resources: Resources;
  readonly #clock: Clock;
  readonly #releases: (() => void)[] = [];
  #caller: Caller | undefined;
  #leavePlace: (() => void) | undefined;
  #heldBytes = 0;
  #unfilledBytes = 0;
  #heldUntilMs = 0;
  #hasHeavyBody = false;

  constructor(resources: Resources, clock: Clock) {
    this.#resources = resources;
    this.#clock = clock;
  }

  /** Comes before the body is read, so that a refusal or a wait costs almost nothing. */
  async enter(caller: Caller, signal: Signal): Promise<void> {
    const { rates, places } = this.#resources;
    const turn = caller.neighbours.hasOtherTenants && turnInCrowd(caller.identity.tenant);
    if (turn) await turn.then(() => signal.throwIfAborted());
    const quotas = rates.quotasOf(caller, "requests");
    if (quotas.length > 0) await this.#takeRate("requests", quotas, 1);
    const leave = places.enter(caller, signal);
    this.#leavePlace = leave instanceof Promise ? await leave : leave;
    this.#holdFor(caller);
  }

  /** Each of a request's choices counts as a request. `enter` has counted the first. */
  async countChoices(count: number): Promise<void> {
    const { rates } = this.#resources;
    const quotas = this.#caller ? rates.quotasOf(this.#caller, "requests") : [];
    if (quotas.length === 0) return;
    const capacity = Math.floor(Math.min(...quotas.map((quota) => quota.capacity)));
    if (count <= capacity) return this.#takeRate("requests", quotas, count - 1);
    throw new GatewayError(
      "request_exceeds_quota",
      `Each choice counts as a request, and this quota never holds more than ${capacity}. Ask for fewer.`,
    );
  }

  /**
   * For one of its choices, which holds a place and a seat of its own. The first takes over this
   * one's place, so that no request keeps a place while it waits for another.
   */
  forChoice(): Permit {
    const permit = new Permit(this.#resources, this.#clock);
    if (this.#caller) permit.#holdFor(this.#caller);
    permit.#leavePlace = this.#leavePlace;
    this.#leavePlace = undefined;
    return permit;
  }

  /** Gives up its place during `wait`, so that a slow model's queue uses none that another needs. */
  standAside<Result>(priority: Priority, wait: () => Promise<Result>): Promise<Result> {
    const { places } = this.#resources;
    const caller = this.#caller;
    if (caller === undefined) return wait();
    const stepBack = places.stepAside(caller, priority);
    this.#givePlaceBack();
    return wait().finally(stepBack);
  }

  /** Takes a place again, if it stood aside. It must have one before it is sent to any model. */
  async returnToPlace(priority: Priority, signal: Signal): Promise<void> {
    if (this.#caller === undefined || this.#leavePlace !== undefined) return;
    this.#leavePlace = await this.#resources.places.enter(this.#caller, signal, priority);
  }

  /** The most that it could still hold, if its caller had no other request. */
  get roomBytes(): number {
    if (this.#caller === undefined) return 0;
    return this.#resources.bytes.capsOf(this.#caller).principal - this.#heldBytes;
  }

  /** Takes room for a reply that is still to come. What is added later fills that room first. */
  setAside(bytes: number): void {
    this.#take(bytes, false);
    this.#unfilledBytes += bytes;
  }

  add(bytes: number): void {
    const filledBytes = Math.min(bytes, this.#unfilledBytes);
    this.#unfilledBytes -= filledBytes;
    if (bytes > filledBytes) this.#take(bytes - filledBytes, false);
  }

  /** For output that is already leaving, which may go a little past the share. */
  addUnderWay(bytes: number): void {
    this.#take(bytes, true);
  }

  /** A body that needs a thread takes turns from then on, whatever its size. */
  parseHeavy<Parsed, Built>(signal: Signal, steps: ParsingSteps<Parsed, Built>): Promise<Built> {
    this.#hasHeavyBody = true;
    return this.#resources.largeBodies.parse(this.#caller, signal, steps);
  }

  /** Comes before each long step. For an ordinary body, there is no wait. */
  turnToParse(sizeBytes: number, signal: Signal): Promise<void> | undefined {
    const isHeavy = this.#hasHeavyBody || sizeBytes > LARGE_BODY_BYTES;
    if (this.#caller === undefined || !isHeavy) return undefined;
    return this.#resources.largeBodies.awaitTurn(this.#caller, signal);
  }

  /** Sets tokens aside, to be corrected by `meter` at the end. With no token rate, there is no wait. */
  reserveTokens(
    meter: UsageMeter,
    outputLimit: number | undefined,
    endUsers?: readonly string[],
  ): Promise<void> | undefined {
    const { rates } = this.#resources;
    const quotas = this.#caller ? rates.quotasOf(this.#caller, "tokens", endUsers) : [];
    if (quotas.length === 0) return undefined;
    const capacity = Math.floor(Math.min(...quotas.map((quota) => quota.capacity)));
    const neededTokens = meter.estimatedPromptTokens + (outputLimit ?? 1);
    if (neededTokens > capacity) {
      throw new GatewayError(
        "request_exceeds_quota",
        `This request needs about ${neededTokens} tokens, and its quota never holds more than ` +
          `${capacity}. Shorten the prompt, or lower the output limit.`,
      );
    }
    const wantedTokens = meter.estimatedPromptTokens + (outputLimit ?? USUAL_OUTPUT_TOKENS);
    const tokens = Math.min(capacity, wantedTokens);
    return this.#takeRate("tokens", quotas, tokens).then(() => {
      this.onRelease(() => rates.correct(quotas, meter.chargeFor(tokens) - tokens));
    });
  }

  onRelease(release: () => void): void {
    this.#releases.push(release);
  }

  /** Padding keeps all of this until its deadline, so that no limit can show a hit. */
  holdUntil(atMs: number): void {
    this.#heldUntilMs = atMs;
  }

  close(): void {
    this.#caller = undefined;
    const leftMs = this.#heldUntilMs === 0 ? 0 : this.#heldUntilMs - this.#clock.nowMs();
    if (leftMs > 0) this.#clock.after(leftMs, () => this.#release(), true);
    else this.#release();
  }

  #holdFor(caller: Caller): void {
    this.onRelease(() => this.#givePlaceBack());
    this.onRelease(() => this.#resources.bytes.giveBack(caller, this.#heldBytes));
    this.#caller = caller;
  }

  #takeRate(unit: Unit, quotas: readonly Quota[], amount: number): Promise<void> {
    return this.#resources.rates.take(quotas, amount, (level) => {
      this.rateLevels ??= new Map();
      this.rateLevels.set(unit, level);
    });
  }

  #givePlaceBack(): void {
    const leave = this.#leavePlace;
    this.#leavePlace = undefined;
    leave?.();
  }

  #take(bytes: number, isUnderWay: boolean): void {
    if (this.#caller === undefined) return;
    this.#resources.bytes.take(this.#caller, bytes, isUnderWay);
    this.#heldBytes += bytes;
  }

  /** The place was taken first and goes last, so that whoever gets it finds the rest free. */
  #release(): void {
    for (const release of this.#releases.splice(0).reverse()) release();
  }
}
