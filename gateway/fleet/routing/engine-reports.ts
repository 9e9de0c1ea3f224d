import { LRUCache } from "lru-cache";
import type { Clock } from "../../core/clock.ts";

const READ_INTERVAL_MS = 2000;
/** An engine that gives no report is asked again after this long. */
const RETRY_INTERVAL_MS = 30_000;
const MAX_AGE_MS = 2 * READ_INTERVAL_MS;
const MAX_REPLICAS = 16_384;

interface Report {
  readonly cost: number;
  readonly atMs: number;
  dueAtMs: number;
}

/**
 * What each engine's own figures last added to its cost. They are read in the background, only while
 * requests are being routed, and by whichever gateway first finds them old.
 */
export class EngineReports {
  readonly #clock: Clock;
  readonly #reports = new LRUCache<string, Report>({ max: MAX_REPLICAS });

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  costOn(replica: string): number {
    const report = this.#reports.get(replica);
    return report && this.#clock.nowMs() - report.atMs < MAX_AGE_MS ? report.cost : 0;
  }

  /** True if the caller is to read this replica's figures now, and `set` them if it gets any. */
  takeTurn(replica: string): boolean {
    const nowMs = this.#clock.nowMs();
    const report = this.#reports.get(replica);
    if (report === undefined) this.set(replica, 0);
    if (report === undefined || nowMs < report.dueAtMs) return false;
    report.dueAtMs = nowMs + RETRY_INTERVAL_MS;
    return true;
  }

  set(replica: string, cost: number): void {
    const atMs = this.#clock.nowMs();
    this.#reports.set(replica, { cost, atMs, dueAtMs: atMs + READ_INTERVAL_MS });
  }
}
