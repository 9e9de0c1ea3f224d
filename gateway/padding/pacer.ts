import type { Limits } from "../../proto/config/limits.ts";
import { BEAT_MS } from "../../proto/config/padding.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Clock } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import type { Fifo } from "../core/fifo.ts";
import type { QueueTerms, Ticket } from "../fleet/queues/queue.ts";
import { tokensFor } from "./event-tokens.ts";
import type { Arrival } from "./recording.ts";

/** What a late event of a running stream waits at first. Each further one waits twice as long. */
const FIRST_PAUSE_MS = 100;
const LONGEST_FIRST_PAUSE_MS = 3200;

export interface PacerTerms {
  readonly ticket: Pick<Ticket, "tokensBy">;
  readonly queueTerms: QueueTerms | undefined;
  readonly startMs: number;
  /** The first event leaves no sooner, whatever the queue says. */
  readonly notBeforeMs: number;
  /** Gives each later event a beat of its own. */
  readonly intervalMs: number | undefined;
  /** Drawn evenly from 0 to 1 for each reply. No caller may be able to foresee it. */
  readonly phase: number;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly signal: Signal;
  /** An event was not there when it was due. The one before it left `spanMs` ago. */
  onLate(isFirst: boolean, spanMs: number): void;
}

/**
 * Lets the events of one reply out, each on the first beat by which the queue has made its tokens.
 * It wakes on the same beats whenever the engine answers, and only asks whether the event is there.
 */
export class Pacer {
  /** The time that it has been waiting for, and never the time that it woke. */
  beatMs: number;
  readonly #terms: PacerTerms;
  readonly #held: Fifo<Arrival>;
  #releasedAtMs: number;
  #releasedTokens = 0;
  #allowedTokens = 0;
  /** What the queue made during a pause. It is not made up for, so that the pause buys slack. */
  #skippedTokens = 0;
  #pauseMs = FIRST_PAUSE_MS;
  /** The first beat on which a token was due and nothing was there, and the tokens due on the last. */
  #missed: { readonly atMs: number; tokens: number } | undefined;

  constructor(held: Fifo<Arrival>, terms: PacerTerms) {
    this.#held = held;
    this.#terms = terms;
    this.#releasedAtMs = terms.startMs;
    this.beatMs = terms.notBeforeMs + (terms.phase - 1) * BEAT_MS;
  }

  /** Not to be called again after a finish or an error. */
  async next(): Promise<Arrival> {
    try {
      if (this.#isFirst || this.#terms.intervalMs !== undefined) await this.#nextBeat();
      for (;;) {
        const arrival = this.#held.peek();
        if (arrival === undefined) this.#noteAbsence();
        else if (await this.#mayLeave(arrival)) return this.#held.take() as Arrival;
        await this.#nextBeat();
      }
    } catch (error) {
      // A caller who hangs up when nothing comes has learnt as much as one who waits.
      if (this.#missed !== undefined) this.#reportLate();
      throw error;
    }
  }

  get #isFirst(): boolean {
    return this.#releasedTokens === 0;
  }

  #noteAbsence(): void {
    const tokens = this.#allowedTokens;
    if (tokens <= this.#releasedTokens || tokens === Number.POSITIVE_INFINITY) return;
    this.#missed = { atMs: this.#missed?.atMs ?? this.beatMs, tokens };
  }

  /** Only the event itself says how many tokens it took, and so whether it is late. */
  async #mayLeave(arrival: Arrival): Promise<boolean> {
    const earlier = this.#releasedTokens;
    const needed = earlier + tokensFor(arrival, earlier, this.#terms.queueTerms);
    const missed = this.#missed;
    this.#missed = undefined;
    if (missed !== undefined && needed <= missed.tokens) {
      this.#reportLate();
      await this.#nextBeat(this.#endOfPause(missed.atMs));
      this.#restartAt(needed);
    } else if (needed > this.#allowedTokens) {
      return false;
    } else if (this.#isFirst) {
      this.#restartAt(needed);
    }
    this.#releasedTokens = needed;
    this.#releasedAtMs = this.beatMs;
    return true;
  }

  #reportLate(): void {
    this.#terms.onLate(this.#isFirst, this.beatMs - this.#releasedAtMs);
  }

  /** Doubling shows only the logarithm of how late the engine was. */
  #endOfPause(missedAtMs: number): number {
    const unitMs = this.#isFirst
      ? Math.max(BEAT_MS, missedAtMs - this.#terms.startMs)
      : this.#pauseMs;
    this.#pauseMs = Math.min(2 * this.#pauseMs, LONGEST_FIRST_PAUSE_MS);
    let waitMs = 2 * unitMs;
    while (missedAtMs - unitMs + waitMs <= this.beatMs) waitMs *= 2;
    return missedAtMs - unitMs + waitMs;
  }

  #restartAt(tokens: number): void {
    if (this.#allowedTokens === Number.POSITIVE_INFINITY) return;
    this.#skippedTokens += this.#allowedTokens - tokens;
    this.#allowedTokens = tokens;
  }

  /** Beats that have passed are left out, as when the client reads slowly. */
  async #nextBeat(notBeforeMs = 0): Promise<void> {
    const { ticket, intervalMs, clock, signal } = this.#terms;
    this.#checkWait();
    const eachMs = this.#isFirst ? BEAT_MS : (intervalMs ?? BEAT_MS);
    const passedCount = Math.floor((clock.nowMs() - this.beatMs) / eachMs);
    const pausedCount = Math.ceil((notBeforeMs - this.beatMs) / eachMs);
    this.beatMs += eachMs * Math.max(1, passedCount, pausedCount);
    await clock.sleepUntil(this.beatMs, signal);

    const wasUnbound = this.#allowedTokens === Number.POSITIVE_INFINITY;
    this.#allowedTokens = ticket.tokensBy(this.beatMs) - this.#skippedTokens;
    if (wasUnbound && !this.#isFirst) this.#restartAt(this.#releasedTokens);
  }

  /** The engine's own silence has a timeout elsewhere. This one is for a queue that does not move. */
  #checkWait(): void {
    const { firstTokenTimeoutMs, stallTimeoutMs } = this.#terms.limits;
    const limitMs = this.#isFirst ? firstTokenTimeoutMs : stallTimeoutMs;
    const isStill = this.#allowedTokens <= this.#releasedTokens;
    if (isStill && this.beatMs - this.#releasedAtMs > limitMs + BEAT_MS) throw queueTooLong();
  }
}

export function queueTooLong(): GatewayError {
  const message = "The model has too much work ahead of this request. Try again shortly.";
  return new GatewayError("overloaded", message, { rule: "paced_queue" });
}
