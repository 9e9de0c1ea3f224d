import { Worker } from "node:worker_threads";
import { packageFile } from "../../proto/support/package-files.ts";

export const UNSET = 0n;
export const NS_PER_MS = 1e6;

/** Rings once, at or after the time that it was last set to. */
export interface Alarm {
  /** Infinity turns it off. */
  set(atMs: number): void;
}

/**
 * An alarm in a thread of its own, which starts when it is first set. A timer of the event loop waits
 * whole milliseconds from the loop's last wake-up, so the fraction at which it fires would show when
 * an engine had answered. It is a bare thread: as a task of a pool, each setting would wait for a message.
 */
export class ThreadAlarm implements Alarm {
  /** When to ring, by `process.hrtime`, which all threads share. */
  readonly #cell = new BigInt64Array(new SharedArrayBuffer(BigInt64Array.BYTES_PER_ELEMENT));
  readonly #ring: () => void;
  #thread: Worker | undefined;

  constructor(ring: () => void) {
    this.#ring = ring;
  }

  /** `atMs` is a reading of `performance.now()`. Like a timer, it keeps the process alive while set. */
  set(atMs: number): void {
    this.#thread ??= this.#start();
    const isOn = Number.isFinite(atMs);
    Atomics.store(this.#cell, 0, isOn ? hrtimeAt(atMs) : UNSET);
    Atomics.notify(this.#cell, 0);
    if (isOn) this.#thread.ref();
    else this.#thread.unref();
  }

  #start(): Worker {
    const options = { workerData: this.#cell, execArgv: [] };
    return new Worker(packageFile("#alarm-thread"), options).on("message", this.#ring);
  }
}

function hrtimeAt(atMs: number): bigint {
  const leftMs = Math.max(0, atMs - performance.now());
  return process.hrtime.bigint() + BigInt(Math.ceil(leftMs * NS_PER_MS));
}
