import { SLACK_MS } from "../../../proto/config/padding.ts";
import type { Clock } from "../../core/clock.ts";
import { estimatedTokens, latencyMs, promptMs, stepMs } from "./costs.ts";
import { Lineup } from "./lineup.ts";
import type { Opening, Queue, QueueTerms, Stay, Ticket, Work } from "./queue.ts";

type Lanes = NonNullable<QueueTerms["lanes"]>;

/** What a lane gets, whatever the others do. */
export interface LaneService {
  /** From when a request is sent. */
  readonly firstTokenMs: number;
  readonly tokenMs: number;
  readonly promptTokensPerSecond: number;
}

/**
 * The slowest that the engine can be while every lane keeps to its share. Prompts take at most
 * `promptShare` of its time, after a burst of one longest prompt from each lane, and the rest of
 * its time goes to steps of a full batch.
 */
export function laneServiceOf({ costs, maxRunning }: QueueTerms, lanes: Lanes): LaneService {
  const { count, headroom, maxPromptTokens, promptShare } = lanes;
  const streamCount = count * maxRunning;
  const stretch = headroom / (1 - promptShare);
  const tokenMs = stretch * stepMs(costs, streamCount, streamCount * maxPromptTokens);
  const burstMs = count * promptMs(costs, maxPromptTokens);
  return {
    firstTokenMs: stretch * burstMs + tokenMs + headroom * latencyMs(costs) + SLACK_MS,
    tokenMs,
    promptTokensPerSecond: (1000 * maxPromptTokens * promptShare) / (headroom * burstMs),
  };
}

interface Entry {
  readonly tokens: number;
  readonly stamp: number | undefined;
  readonly arrivedMs: number;
  admit?(): void;
  sendAtMs?: number;
}

/** One lane of an engine that has none. It knows nothing of the other lanes but their number. */
export class PacedLane implements Queue {
  terms: QueueTerms;
  readonly hasGivenUp = false;
  readonly #clock: Clock;
  readonly #batch = new Lineup<Entry>(
    () => this.terms.maxRunning,
    (entry) => {
      this.#unsentSinceMs.set(entry, Math.max(entry.arrivedMs, this.#freedAtMs));
      this.#sendWhatIsPaidFor();
    },
  );
  /** Those that are in the batch and wait for the lane's share. One that hangs up here costs nothing. */
  readonly #unsentSinceMs = new Map<Entry, number>();
  #cancelTimer = (): void => {};
  /** When the lane's share will have paid for the prompts so far. */
  #paidAtMs = 0;
  /** When a request last left a full batch. */
  #freedAtMs = 0;

  constructor(terms: QueueTerms, clock: Clock) {
    this.terms = terms;
    this.#clock = clock;
  }

  open(): Opening {
    const arrivedMs = this.#clock.nowMs();
    return {
      waitMs: () => {
        const alone = this.#service.firstTokenMs;
        let aheadMs = Math.max(0, this.#paidAtMs - arrivedMs);
        for (const { tokens } of [...this.#unsentSinceMs.keys(), ...this.#batch.waiting])
          aheadMs += this.#priceMs(tokens);
        return { alone, total: aheadMs + alone };
      },
      join: ({ size: tokens, stamp }, extraMs) =>
        this.#ticketFor({ tokens, stamp, arrivedMs }, extraMs),
    };
  }

  add({ kind, size, stamp }: Work): Stay {
    const tokens = kind === "paced" ? size : estimatedTokens(this.terms.costs, size);
    const entry = { tokens, stamp, arrivedMs: this.#clock.nowMs() };
    this.#batch.join(entry, entry.stamp);
    return { end: (atMs) => this.#end(entry, atMs) };
  }

  get #lanes(): Lanes {
    return this.terms.lanes as Lanes;
  }

  get #service(): LaneService {
    return laneServiceOf(this.terms, this.#lanes);
  }

  #priceMs(tokens: number): number {
    const { count, headroom, promptShare } = this.#lanes;
    return (headroom * promptMs(this.terms.costs, tokens) * count) / promptShare;
  }

  #ticketFor(entry: Entry, extraMs: number): Ticket {
    const admitted = new Promise<void>((resolve) => {
      entry.admit = resolve;
    });
    this.#batch.join(entry, entry.stamp);
    const { firstTokenMs, tokenMs } = this.#service;
    const dueAfter = (sendAtMs: number): number => sendAtMs + firstTokenMs + extraMs;
    return {
      admitted,
      firstDueMs: () => dueAfter(entry.sendAtMs ?? entry.arrivedMs),
      tokensBy(atMs) {
        if (entry.sendAtMs === undefined) return 0;
        return Math.max(0, 1 + Math.floor((atMs - dueAfter(entry.sendAtMs)) / tokenMs));
      },
      end: (atMs) => this.#end(entry, atMs),
    };
  }

  #sendWhatIsPaidFor(): void {
    this.#cancelTimer();
    for (const [entry, sinceMs] of this.#unsentSinceMs) {
      const leftMs = this.#paidAtMs - this.#clock.nowMs();
      if (leftMs > 0) {
        this.#cancelTimer = this.#clock.after(leftMs, () => this.#sendWhatIsPaidFor(), true);
        return;
      }
      this.#unsentSinceMs.delete(entry);
      entry.sendAtMs = Math.max(sinceMs, this.#paidAtMs);
      this.#paidAtMs = entry.sendAtMs + this.#priceMs(entry.tokens);
      entry.admit?.();
    }
  }

  #end(entry: Entry, atMs: number): void {
    if (this.#batch.isFull && this.#batch.running.has(entry)) this.#freedAtMs = atMs;
    if (this.#unsentSinceMs.delete(entry)) this.#sendWhatIsPaidFor();
    this.#batch.leave(entry);
  }
}
