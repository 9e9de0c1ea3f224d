import type { Clock } from "../../../../core/clock.ts";

const REST_IN_HEALTH_INTERVALS = 5;

export interface Intervals {
  readonly healthIntervalMs: number;
  readonly probeIntervalMs: number;
  readonly warmIntervalMs: number;
}

/** When a replica's next round of checks and of warm-ups is due. A failure brings it closer. */
export class VerificationSchedule {
  readonly #clock: Clock;
  readonly #intervals: Intervals;
  #verifyAtMs = 0;
  #warmAtMs = 0;
  #restedAtMs = 0;
  #fruitlessRounds = 0;
  #fruitlessWarmups = 0;
  #isHurried = false;
  /** When the oldest result that came from another gateway was made. Its renewal is due by that. */
  #adoptedVerdictAtMs = Infinity;
  #adoptedWarmupAtMs = Infinity;

  constructor(clock: Clock, intervals: Intervals) {
    this.#clock = clock;
    this.#intervals = intervals;
  }

  get probeIntervalMs(): number {
    return this.#intervals.probeIntervalMs;
  }

  get isWarmupDue(): boolean {
    return this.#clock.nowMs() >= this.#warmAtMs;
  }

  /** Whether a round is due. If so, the caller must run one. */
  takeRound(): boolean {
    const dueAtMs = Math.min(
      this.#verifyAtMs,
      this.#adoptedVerdictAtMs + this.probeIntervalMs,
      this.#isHurried ? this.#restedAtMs : Infinity,
    );
    if (this.#clock.nowMs() < dueAtMs) return false;
    this.#isHurried = false;
    this.#adoptedVerdictAtMs = Infinity;
    return true;
  }

  noteAdoptedVerdict(madeAtMs: number): void {
    this.#adoptedVerdictAtMs = Math.min(this.#adoptedVerdictAtMs, madeAtMs);
  }

  noteAdoptedWarmup(madeAtMs: number): void {
    this.#adoptedWarmupAtMs = Math.min(this.#adoptedWarmupAtMs, madeAtMs);
  }

  /** Brings the next round forward, as far as leaves the engine some rest between rounds. */
  hurry(): void {
    this.#isHurried = true;
  }

  warmSoon(): void {
    this.#warmAtMs = 0;
  }

  startOver(): void {
    this.#verifyAtMs = 0;
    this.#fruitlessRounds = 0;
  }

  noteRound(isConclusive: boolean): void {
    const { probeIntervalMs, healthIntervalMs } = this.#intervals;
    this.#fruitlessRounds = isConclusive ? 0 : this.#fruitlessRounds + 1;
    this.#verifyAtMs = this.#nextTryAtMs(this.#fruitlessRounds, probeIntervalMs);
    this.#restedAtMs = this.#clock.nowMs() + REST_IN_HEALTH_INTERVALS * healthIntervalMs;
    // The probes may have pushed the openings out of a small cache.
    this.#warmAtMs = 0;
  }

  noteWarmup(isWarm: boolean): void {
    this.#fruitlessWarmups = isWarm ? 0 : this.#fruitlessWarmups + 1;
    const { warmIntervalMs } = this.#intervals;
    const ownAtMs = this.#nextTryAtMs(this.#fruitlessWarmups, warmIntervalMs);
    this.#warmAtMs = Math.min(ownAtMs, this.#adoptedWarmupAtMs + warmIntervalMs);
    this.#adoptedWarmupAtMs = Infinity;
  }

  #nextTryAtMs(failureCount: number, intervalMs: number): number {
    // Gateways that probe in step can fail each other, so they must not also retry in step.
    const retryMs = this.#intervals.healthIntervalMs * 2 ** (failureCount + Math.random() - 0.5);
    return this.#clock.nowMs() + (failureCount === 0 ? intervalMs : Math.min(retryMs, intervalMs));
  }
}
