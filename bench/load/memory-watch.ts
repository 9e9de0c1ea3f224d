import { usageOf } from "../overhead/process-usage.ts";

export interface MemorySample {
  /** A reading of `performance.now()`. */
  readonly atMs: number;
  readonly residentBytes: number;
}

/** Samples a process's resident memory until it is stopped. */
export class MemoryWatch {
  readonly samples: MemorySample[] = [];
  readonly #timer: NodeJS.Timeout;

  constructor(pid: number, intervalMs: number) {
    this.#timer = setInterval(() => {
      try {
        this.samples.push({ atMs: performance.now(), residentBytes: usageOf(pid).residentBytes });
      } catch {
        // The process has died, which the requests' outcomes will show.
        clearInterval(this.#timer);
      }
    }, intervalMs);
  }

  peakBytes(fromMs = 0, toMs = Number.POSITIVE_INFINITY): number {
    return this.samples
      .filter(({ atMs }) => atMs >= fromMs && atMs < toMs)
      .reduce((peak, { residentBytes }) => Math.max(peak, residentBytes), 0);
  }

  async stop(): Promise<void> {
    clearInterval(this.#timer);
  }
}
