import type { Signal } from "../gateway/core/cancellation.ts";
import { type Clock, sleep } from "../gateway/core/clock.ts";

/** A delay that rounding loses would let a timer that sets itself again run for ever at one moment. */
const SHORTEST_DELAY_MS = 0.001;

interface Timer {
  readonly atMs: number;
  readonly task: () => void;
}

/** A clock that moves only when it is told to. Timers due at the same moment run in the order set. */
export class ManualClock implements Clock {
  #nowMs = 0;
  /** The next one due comes first. */
  readonly #timers: Timer[] = [];

  readonly #turnsPerTimer: number;

  /** After each timer, work that waits for a turn of the event loop gets up to this many, in no time. */
  constructor(turnsPerTimer = 1) {
    this.#turnsPerTimer = turnsPerTimer;
  }

  /** Timers that have neither run nor been cancelled. */
  get pendingCount(): number {
    return this.#timers.length;
  }

  nowMs(): number {
    return this.#nowMs;
  }

  after(delayMs: number, task: () => void): () => void {
    const waitMs = delayMs > 0 ? Math.max(SHORTEST_DELAY_MS, delayMs) : 0;
    const timer = { atMs: this.#nowMs + waitMs, task };
    const position = this.#timers.findLastIndex(({ atMs }) => atMs <= timer.atMs) + 1;
    this.#timers.splice(position, 0, timer);
    return () => {
      const index = this.#timers.indexOf(timer);
      if (index >= 0) this.#timers.splice(index, 1);
    };
  }

  async sleepUntil(atMs: number, signal: Signal): Promise<void> {
    if (atMs > this.#nowMs) await sleep(this, atMs - this.#nowMs, signal);
    signal.throwIfAborted();
  }

  /** Runs the timers that fall due, those set meanwhile included, and lets promises settle after each. */
  async advance(durationMs: number): Promise<void> {
    const endMs = this.#nowMs + durationMs;
    await this.advanceUntil(() => false, durationMs);
    this.#nowMs = endMs;
  }

  /** The same, but it stops as soon as `isDone`, and says whether that came within `limitMs`. */
  async advanceUntil(isDone: () => boolean, limitMs: number): Promise<boolean> {
    const endMs = this.#nowMs + limitMs;
    for (;;) {
      for (let turn = 0; turn < this.#turnsPerTimer; turn++) {
        if (turn > 0 && !process.getActiveResourcesInfo().includes("Immediate")) break;
        await new Promise((resolve) => setImmediate(resolve));
      }
      if (isDone()) return true;
      const [next] = this.#timers;
      if (next === undefined || next.atMs > endMs) return false;
      this.#timers.shift();
      this.#nowMs = next.atMs;
      next.task();
    }
  }
}
