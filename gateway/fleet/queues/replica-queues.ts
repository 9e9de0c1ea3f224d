import { LRUCache } from "lru-cache";
import type { Clock } from "../../core/clock.ts";
import { MissQueue } from "./miss-queue.ts";
import { PacedLane } from "./paced-lane.ts";
import type { Queue, QueueTerms, Stay, Work } from "./queue.ts";

const MAX_PAST_READERS = 10_000;

/** A request that could hit on another caller's text, so that its cost to the engine is a secret. */
interface Reader {
  readonly lane: string;
  readonly principal: string;
}

/** What this gateway knows of all the work on one replica: a queue, or one for each lane. */
export class ReplicaQueues {
  /** Requests so far, and those that have not ended. They tell whether a measurement ran alone. */
  arrivalCount = 0;
  openCount = 0;
  followedAtMs = 0;
  readonly #clock: Clock;
  readonly #onExposed: (principal: string) => void;
  readonly #queues = new Map<string, Queue>();
  #terms: QueueTerms | undefined;
  readonly #readers = new Set<Reader>();
  readonly #pastReaders = new LRUCache<string, Reader & { leftAtMs: number }>({
    maxSize: MAX_PAST_READERS,
    sizeCalculation: () => 1,
  });

  constructor(clock: Clock, onExposed: (principal: string) => void) {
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
  noteReader(lane: string, principal: string): () => void {
    const reader = { lane, principal };
    this.#readers.add(reader);
    return () => {
      this.#readers.delete(reader);
      this.#pastReaders.set(principal, { ...reader, leftAtMs: this.#clock.nowMs() });
    };
  }

  /** The engine's own time has shown. That may tell of any reader that was here in the last `spanMs`. */
  expose(lane: string, spanMs: number): void {
    const sinceMs = this.#clock.nowMs() - spanMs;
    const recent = [...this.#pastReaders.values()].filter(({ leftAtMs }) => leftAtMs >= sinceMs);
    const readers = [...this.#readers, ...recent].filter((reader) => reader.lane === lane);
    for (const principal of new Set(readers.map((reader) => reader.principal))) {
      this.#onExposed(principal);
    }
  }
}
