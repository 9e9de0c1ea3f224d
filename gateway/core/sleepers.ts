import type { Alarm } from "./alarm.ts";
import type { Signal } from "./cancellation.ts";

/** Waits that end in the same tick share one wake-up, which bounds the cost of many streams. */
export const TICK_MS = 2;

/** Any number of waits on one alarm. Each ends at a tick that depends only on the time it asked for. */
export class Sleepers {
  readonly #nowMs: () => number;
  readonly #alarm: Alarm;
  readonly #wakesByTickMs = new Map<number, Set<() => void>>();
  #alarmAtMs = Number.POSITIVE_INFINITY;

  constructor(nowMs: () => number, alarmFor: (ring: () => void) => Alarm) {
    this.#nowMs = nowMs;
    this.#alarm = alarmFor(() => this.#wakeDue());
  }

  /** Rejects on abort. */
  async sleepUntil(atMs: number, signal: Signal): Promise<void> {
    const tickMs = Math.ceil(atMs / TICK_MS) * TICK_MS;
    if (tickMs > this.#nowMs() && !signal.aborted) await this.#tickOrAbort(tickMs, signal);
    signal.throwIfAborted();
  }

  #tickOrAbort(tickMs: number, signal: Signal): Promise<void> {
    const wakes = this.#wakesByTickMs.get(tickMs) ?? new Set();
    this.#wakesByTickMs.set(tickMs, wakes);
    if (tickMs < this.#alarmAtMs) this.#setAlarm(tickMs);

    return new Promise((resolve) => {
      const wake = (): void => {
        signal.removeEventListener("abort", leave);
        resolve();
      };
      const leave = (): void => {
        wakes.delete(wake);
        if (wakes.size === 0) this.#wakesByTickMs.delete(tickMs);
        if (this.#wakesByTickMs.size === 0) this.#setAlarm(Number.POSITIVE_INFINITY);
        wake();
      };
      wakes.add(wake);
      signal.addEventListener("abort", leave);
    });
  }

  #wakeDue(): void {
    const nowMs = this.#nowMs();
    let nextMs = Number.POSITIVE_INFINITY;
    for (const [tickMs, wakes] of this.#wakesByTickMs) {
      if (tickMs > nowMs) {
        nextMs = Math.min(nextMs, tickMs);
        continue;
      }
      this.#wakesByTickMs.delete(tickMs);
      for (const wake of wakes) wake();
    }
    this.#setAlarm(nextMs);
  }

  #setAlarm(atMs: number): void {
    this.#alarmAtMs = atMs;
    this.#alarm.set(atMs);
  }
}
