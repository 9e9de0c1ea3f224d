import type { Clock } from "../../core/clock.ts";
import type { Costs } from "./costs.ts";
import { MissQueue } from "./miss-queue.ts";
import { PacedLane } from "./paced-lane.ts";
import type { Queue, QueueTerms, Stay, Work } from "./queue.ts";

/** Past this many, the oldest has long been too old for any overrun to tell of it. */
const MAX_PAST_GUESSES = 10_000;

/** A request that could hit on another caller's text, so that its cost to the engine is a secret. */
interface Guess {
  readonly lane: string;
  readonly principal: string;
  leftAtMs?: number;
}

/** Told of a caller, and of how many of its guesses an overrun may have shown. */
export type OnExposed = (principal: string, guessCount: number) => void;

export interface Measurement {
  costs?: Costs;
  dueAtMs: number;
  running?: Promise<boolean>;
}

/** What this gateway knows of all the work on one replica: a queue, or one for each lane. */
export class ReplicaQueues {
  /** Requests so far, and those that have not ended. They tell whether a measurement ran alone. */
  arrivalCount = 0;
  openCount = 0;
  followedAtMs = 0;
  /** It outlasts a reload, whose new measurement would have traffic beside it. */
  readonly measurement: Measurement = { dueAtMs: 0 };
  readonly #clock: Clock;
  readonly #onExposed: OnExposed;
  readonly #queues = new Map<string, Queue>();
  #terms: QueueTerms | undefined;
  /** Those that no overrun has been counted against, while they run and after. */
  readonly #guesses = new Set<Guess>();
  readonly #pastGuesses = new Set<Guess>();

  constructor(clock: Clock, onExposed: OnExposed) {
    this.#clock = clock;
    this.#onExposed = onExposed;
  }

  /** Absent until the replica's costs have been measured. */
  get terms(): QueueTerms | undefined {
    return this.#terms;
  }

  set terms(terms: QueueTerms) {
    const isOtherKind = (terms.lanes === undefined) !== (this.#terms?.lanes === undefined);
    if (isOtherKind) this.#queues.clear();
    this.#terms = terms;
    for (const queue of this.#queues.values()) queue.terms = terms;
  }

  queueOf(lane: string): Queue | undefined {
    const terms = this.#terms;
    const known = this.#queues.get(lane);
    if (known !== undefined || terms === undefined) return known;
    const queue = terms.lanes
      ? new PacedLane(terms, this.#clock)
      : new MissQueue(terms, this.#clock, () => this.expose(lane, 0));
    this.#queues.set(lane, queue);
    return queue;
  }

  add(work: Work): Stay {
    // The gateway's own work is no lane's.
    const isQueued = work.kind !== "own" || this.#terms?.lanes === undefined;
    return this.counted(isQueued ? this.queueOf(work.lane)?.add(work) : undefined);
  }

  counted(stay: Stay | undefined): Stay {
    this.arrivalCount++;
    this.openCount++;
    return {
      end: (atMs, outputTokens) => {
        this.openCount--;
        stay?.end(atMs, outputTokens);
      },
    };
  }

  /** The function returned ends its stay. */
  noteGuess(lane: string, principal: string): () => void {
    const guess: Guess = { lane, principal };
    this.#guesses.add(guess);
    return () => {
      if (!this.#guesses.delete(guess)) return;
      guess.leftAtMs = this.#clock.nowMs();
      this.#pastGuesses.add(guess);
      const [oldest = guess] = this.#pastGuesses;
      if (this.#pastGuesses.size > MAX_PAST_GUESSES) this.#pastGuesses.delete(oldest);
    };
  }

  /** The engine's own time has shown. That may tell of any guess that was here in the last `spanMs`. */
  expose(lane: string, spanMs: number): void {
    const sinceMs = this.#clock.nowMs() - spanMs;
    const counts = new Map<string, number>();
    for (const guesses of [this.#guesses, this.#pastGuesses]) {
      for (const guess of guesses) {
        if (guess.lane !== lane || (guess.leftAtMs ?? sinceMs) < sinceMs) continue;
        guesses.delete(guess);
        counts.set(guess.principal, (counts.get(guess.principal) ?? 0) + 1);
      }
    }
    for (const [principal, count] of counts) this.#onExposed(principal, count);
  }
}
