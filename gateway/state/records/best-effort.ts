import type { Clock } from "../../core/clock.ts";
import { within } from "../../core/deadline.ts";
import type { RecordStore } from "./record-store.ts";
import { type Change, type RecordKey, type RecordKind, Records } from "./records.ts";

const DEADLINE_MS = 2000;
/** A store that hangs then delays one step of a long task, and not each of them. */
const REST_AFTER_FAILURE_MS = 5000;

/** Records that a gateway can do without, so that a failing store costs it little time. */
export class BestEffortRecords<Value> {
  readonly #records: Records<Value>;
  readonly #clock: Clock;
  readonly #pending = new Set<Promise<unknown>>();
  #restedAtMs = 0;

  constructor(store: RecordStore, kind: RecordKind<Value>, clock: Clock) {
    this.#records = new Records(store, kind, clock);
    this.#clock = clock;
  }

  /** False if the store has failed, in which case the change may or may not have been made. */
  async update(key: RecordKey, change: Change<Value>): Promise<boolean> {
    if (this.#clock.nowMs() < this.#restedAtMs) return false;
    const updating = this.#records
      .update(key, change)
      .finally(() => this.#pending.delete(updating));
    this.#pending.add(updating);
    try {
      await within(DEADLINE_MS, updating, this.#clock);
      return true;
    } catch {
      const restedAtMs = this.#clock.nowMs() + REST_AFTER_FAILURE_MS;
      this.#restedAtMs = Math.max(this.#restedAtMs, restedAtMs);
      return false;
    }
  }

  /** Resolves when the changes under way have ended. No other is begun. */
  async close(): Promise<void> {
    this.#restedAtMs = Number.POSITIVE_INFINITY;
    await Promise.allSettled(this.#pending);
  }
}
