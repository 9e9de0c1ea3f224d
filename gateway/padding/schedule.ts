import { BEAT_MS } from "../../proto/config/padding.ts";

export interface ScheduleTerms {
  readonly startMs: number;
  /** Counted from `startMs`, and above zero. */
  readonly deadlineMs: number;
  readonly intervalMs: number | undefined;
  /** Drawn evenly from 0 to 1 for each reply. No caller may be able to foresee it. */
  readonly phase: number;
}

/**
 * When each event of one padded reply may leave. It is given times, and reads no clock.
 *
 * The engine's times are shifted so that the first falls on the deadline, then rounded up to a beat,
 * since an engine decodes at a slightly different pace after a hit. The beats start a random time
 * after the deadline. At fixed times, one could fall just between a hit's token and a miss's.
 */
export class ReleaseSchedule {
  /** The first event missed the deadline. */
  hasOverrun = false;
  /** A later event missed its beat in a paced stream. */
  hasMissedBeat = false;
  readonly #terms: ScheduleTerms;
  #shiftMs: number | undefined;
  #firstDueMs = 0;
  #lastBeat = 0;

  constructor(terms: ScheduleTerms) {
    this.#terms = terms;
  }

  /** Call once for each event, in order, with the time that it came from the engine. */
  dueAt(arrivedMs: number): number {
    if (this.#shiftMs !== undefined) return this.#laterDue(arrivedMs + this.#shiftMs);
    const metAtMs = this.#deadlineMetBy(arrivedMs);
    this.#shiftMs = metAtMs - arrivedMs;
    this.#firstDueMs = metAtMs + this.#terms.phase * BEAT_MS;
    return this.#firstDueMs;
  }

  /** Doubling shows only the logarithm of how late the engine was. */
  #deadlineMetBy(arrivedMs: number): number {
    const { startMs, deadlineMs } = this.#terms;
    let waitMs = deadlineMs;
    while (startMs + waitMs < arrivedMs) waitMs *= 2;
    this.hasOverrun = waitMs > deadlineMs;
    return startMs + waitMs;
  }

  /**
   * A paced event also waits for its shifted time. Otherwise a hit, with more events in hand, would
   * keep the beat for longer than a miss on an engine that is slower than the beat.
   */
  #laterDue(shiftedMs: number): number {
    const { intervalMs } = this.#terms;
    const isPaced = intervalMs !== undefined;
    const beatMs = intervalMs ?? BEAT_MS;
    // Unpaced events may share a beat, but not the first event's: a hit changes that gap the most.
    const soonestBeat = isPaced ? this.#lastBeat + 1 : 1;
    this.#lastBeat = Math.max(soonestBeat, Math.ceil((shiftedMs - this.#firstDueMs) / beatMs));
    this.hasMissedBeat ||= isPaced && this.#lastBeat > soonestBeat;
    return this.#firstDueMs + this.#lastBeat * beatMs;
  }
}
