/** A step this small is ordinary timekeeping, and is followed at once. */
const TOLERANCE_MS = 2000;
const MIN_PATIENCE_MS = 30_000;
export const SETTLING_MS = 10 * 60_000;

/** A setting of the system clock: how far it is ahead of monotonic time, and since when. */
interface Setting {
  offsetMs: number;
  readonly sinceMs: number;
}

/**
 * The date and time for stored records. When the system clock jumps, this carries on from the time
 * before, and follows only once the two have differed for as long as they had agreed, within limits.
 */
export class Calendar {
  readonly #systemMs: () => number;
  readonly #monotonicMs: () => number;
  #believed: Setting;
  #rival: Setting | undefined;
  /** It outlasts each rival, since a machine that sleeps jumps anew whenever it wakes. */
  #disputedSinceMs = 0;

  constructor(systemMs: () => number, monotonicMs: () => number) {
    this.#systemMs = systemMs;
    this.#monotonicMs = monotonicMs;
    const sinceMs = monotonicMs();
    this.#believed = { offsetMs: systemMs() - sinceMs, sinceMs };
  }

  nowMs(): number {
    const [systemMs, atMs] = [this.#systemMs(), this.#monotonicMs()];
    const offsetMs = systemMs - atMs;
    const matches = (setting: Setting): boolean =>
      Math.abs(setting.offsetMs - offsetMs) <= TOLERANCE_MS;

    if (!matches(this.#believed)) {
      if (!this.#rival) this.#disputedSinceMs = atMs;
      if (!this.#rival || !matches(this.#rival)) this.#rival = { offsetMs, sinceMs: atMs };
      const believedForMs = this.#disputedSinceMs - this.#believed.sinceMs;
      const patienceMs = Math.min(SETTLING_MS, Math.max(MIN_PATIENCE_MS, believedForMs));
      if (atMs - this.#disputedSinceMs < patienceMs) {
        return Math.round(atMs + this.#believed.offsetMs);
      }
      this.#believed = this.#rival;
    }
    this.#rival = undefined;
    this.#believed.offsetMs = offsetMs;
    return systemMs;
  }

  /** The system clock has been jumped, and is not believed yet. */
  get isInDispute(): boolean {
    this.nowMs();
    return this.#rival !== undefined;
  }

  /** Sure enough to delete by. A process may have started while the clock was wrong. */
  get isSettled(): boolean {
    return !this.isInDispute && this.#monotonicMs() - this.#believed.sinceMs >= SETTLING_MS;
  }
}

export const CALENDAR = new Calendar(
  () => Date.now(),
  () => performance.now(),
);
