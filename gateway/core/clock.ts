import { setImmediate as nextTurn } from "node:timers/promises";
import type { Signal } from "./cancellation.ts";

/** Monotonic time. It is passed in, so that tests of leases and padding need not wait. */
export interface Clock {
  nowMs(): number;
  /** Returns a function that cancels it. A task in the background keeps no process alive. */
  after(delayMs: number, task: () => void, isBackground?: boolean): () => void;
  /** Resolves as soon after `atMs` as it can, however long before it was called. Rejects on abort. */
  sleepUntil(atMs: number, signal: Signal): Promise<void>;
}

/** A timer fires up to 1.4 ms early, by an amount that depends on when it was set. */
const WAKE_EARLY_MS = 2;

export const SYSTEM_CLOCK: Clock = {
  nowMs: () => performance.now(),

  after(delayMs, task, isBackground) {
    const timer = setTimeout(task, delayMs);
    if (isBackground) timer.unref();
    return () => clearTimeout(timer);
  },

  // A timer alone would show how early the engine had answered, so the last stretch is polled.
  async sleepUntil(atMs, signal) {
    const coarseMs = atMs - performance.now() - WAKE_EARLY_MS;
    if (coarseMs >= 1) await sleep(this, coarseMs, signal);
    while (performance.now() < atMs && !signal.aborted) await nextTurn();
    signal.throwIfAborted();
  },
};

/** Resolves early if `signal` aborts. */
export function sleep(clock: Clock, durationMs: number, signal?: Signal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      cancel();
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const cancel = clock.after(durationMs, wake);
    if (signal?.aborted) wake();
    else signal?.addEventListener("abort", wake);
  });
}
