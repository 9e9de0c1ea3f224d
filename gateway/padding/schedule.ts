/** When each event of one padded reply may leave. It is given times, and reads no clock. */
export class ReleaseSchedule {
  /** The first event missed the deadline. */
  hasOverrun = false;
  /** A later event missed its beat in a paced stream. */
  hasMissedBeat = false;
  readonly #startMs: number;
  readonly #deadlineMs: number;
  readonly #intervalMs: number | undefined;
  #shiftMs: number | undefined;
  #lastDueMs = 0;

  /** `deadlineMs` is counted from `startMs`, and must be above zero. */
  constructor(startMs: number, deadlineMs: number, intervalMs: number | undefined) {
    this.#startMs = startMs;
    this.#deadlineMs = deadlineMs;
    this.#intervalMs = intervalMs;
  }

  /** Call once for each event, in order, with the time that it came from the engine. */
  dueAt(arrivedMs: number): number {
    if (this.#shiftMs === undefined) {
      this.#lastDueMs = this.#firstDue(arrivedMs);
      this.#shiftMs = this.#lastDueMs - arrivedMs;
    } else {
      this.#lastDueMs = this.#laterDue(arrivedMs + this.#shiftMs);
    }
    return this.#lastDueMs;
  }

  /** Doubling shows only the logarithm of how late the engine was. */
  #firstDue(arrivedMs: number): number {
    let waitMs = this.#deadlineMs;
    while (this.#startMs + waitMs < arrivedMs) waitMs *= 2;
    this.hasOverrun = waitMs > this.#deadlineMs;
    return this.#startMs + waitMs;
  }

  /**
   * A paced event also waits for its shifted time. Otherwise a hit, with more events in hand, would
   * keep the beat for longer than a miss on an engine that is slower than the beat.
   */
  #laterDue(shiftedMs: number): number {
    if (this.#intervalMs === undefined) return shiftedMs;
    const beats = Math.max(1, Math.ceil((shiftedMs - this.#lastDueMs) / this.#intervalMs));
    this.hasMissedBeat ||= beats > 1;
    return this.#lastDueMs + beats * this.#intervalMs;
  }
}
