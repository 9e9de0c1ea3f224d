import { ThreadAlarm } from "./alarm.ts";
import type { Signal } from "./cancellation.ts";
import { Sleepers } from "./sleepers.ts";

/** Monotonic time. It is passed in, so that tests of leases and padding need not wait. */
export interface Clock {
  nowMs(): number;
  /** Returns a function that cancels it. A task in the background keeps no process alive. */
  after(delayMs: number, task: () => void, isBackground?: boolean): () => void;
  /** Resolves just after `atMs`, at a time that does not show when it was called. Rejects on abort. */
  sleepUntil(atMs: number, signal: Signal): Promise<void>;
}

const nowMs = (): number => performance.now();
const sleepers = new Sleepers(nowMs, (ring) => new ThreadAlarm(ring));

export const SYSTEM_CLOCK: Clock = {
  nowMs,

  after(delayMs, task, isBackground) {
    const timer = setTimeout(task, delayMs);
    if (isBackground) timer.unref();
    return () => clearTimeout(timer);
  },

  sleepUntil: (atMs, signal) => sleepers.sleepUntil(atMs, signal),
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
