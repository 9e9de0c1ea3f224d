import { setImmediate as nextTurn } from "node:timers/promises";
import type { Signal } from "../core/cancellation.ts";

/** A timer fires up to 1.4 ms early, by an amount that depends on when it was set. */
const WAKE_EARLY_MS = 2;

/**
 * Resolves within microseconds after `atMs` on the monotonic clock, however long before then it was
 * called. A timer alone would show how early the engine had answered.
 */
export async function sleepUntil(atMs: number, signal: Signal): Promise<void> {
  const coarseMs = atMs - performance.now() - WAKE_EARLY_MS;
  if (coarseMs >= 1 && !signal.aborted) await sleep(coarseMs, signal);
  while (performance.now() < atMs && !signal.aborted) await nextTurn();
  signal.throwIfAborted();
}

function sleep(durationMs: number, signal: Signal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, durationMs);
    signal.addEventListener("abort", wake);
  });
}
