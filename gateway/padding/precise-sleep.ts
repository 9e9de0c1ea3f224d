import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

/** A timer fires up to 1.4 ms early, by an amount that depends on when it was set. */
const WAKE_EARLY_MS = 2;

/**
 * Resolves within microseconds after `atMs` on the monotonic clock, however long before then it was
 * called. A timer alone would show how early the engine had answered.
 */
export async function sleepUntil(atMs: number, signal: AbortSignal): Promise<void> {
  const coarseMs = atMs - performance.now() - WAKE_EARLY_MS;
  if (coarseMs >= 1) await sleep(coarseMs, undefined, { signal }).catch(() => {});
  while (performance.now() < atMs && !signal.aborted) await nextTurn();
  signal.throwIfAborted();
}
