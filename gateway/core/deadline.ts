import { type Clock, SYSTEM_CLOCK } from "../core/clock.ts";
import type { Signal } from "./cancellation.ts";
import { GatewayError } from "./errors.ts";

/** Runs `work` with a signal that aborts when `parent` does, or after `timeoutMs`. */
export async function withDeadline<Result>(
  parent: Signal,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<Result>,
  clock: Clock = SYSTEM_CLOCK,
): Promise<Result> {
  parent.throwIfAborted();
  // AbortSignal.any() would do, but on Node 20 it leaks from a parent that lives long.
  const controller = new AbortController();
  const follow = (): void => controller.abort(parent.reason);
  const cancelTimer = clock.after(timeoutMs, () => controller.abort(timedOut(timeoutMs)));
  parent.addEventListener("abort", follow);
  try {
    return await work(controller.signal);
  } finally {
    cancelTimer();
    parent.removeEventListener("abort", follow);
  }
}

export function timedOut(timeoutMs: number): GatewayError {
  return new GatewayError("engine_timeout", `The model sent nothing for ${timeoutMs} ms.`);
}

/** For work that cannot be cancelled: rejects after `timeoutMs`, and leaves it to end by itself. */
export function within<Result>(
  timeoutMs: number,
  work: Promise<Result>,
  clock: Clock = SYSTEM_CLOCK,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    // After a stall of our own, an answer that has already come gets one turn to be read.
    const giveUp = (): void => void setImmediate(reject, new Error(`no answer in ${timeoutMs} ms`));
    work.then(resolve, reject).finally(clock.after(timeoutMs, giveUp));
  });
}

/** Stops waiting for `work` when `signal` aborts. */
export function unlessAborted<Result>(work: Promise<Result>, signal: Signal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal.reason);
    if (signal.aborted) giveUp();
    else signal.addEventListener("abort", giveUp);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", giveUp));
  });
}
