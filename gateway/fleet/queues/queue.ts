import type { LanePacing } from "../../../proto/config/padding.ts";
import type { Costs } from "./costs.ts";

/** All that a queue is told of a request. Nothing in it depends on a cache. */
export interface Work {
  /**
   * The reply to `paced` work waits for the queue, and that to `free` work does not. The gateway's
   * probes are its `own`.
   */
  readonly kind: "paced" | "free" | "own";
  /** Its tenant, if that has a lane. */
  readonly lane: string;
  /** The prompt's tokens if it is paced, and otherwise its bytes. */
  readonly size: number;
  readonly maxOutputTokens?: number;
  /** When paced work came, by its gateway's calendar. All gateways put it in line by this. */
  readonly stamp?: number;
}

export interface QueueTerms {
  readonly costs: Costs;
  readonly headroom: number;
  /** How many requests are sure to run at once. */
  readonly maxRunning: number;
  /** The fewest prompt tokens that the engine computes between two tokens of a stream. */
  readonly chunkTokens: number;
  /** The longest that the worker's own lanes keep work and output waiting. */
  readonly cycleMs: number;
  /** Where the gateway keeps the lanes. */
  readonly lanes?: LanePacing & { readonly count: number };
}

/** A request's stay in a queue. */
export interface Stay {
  /** `outputTokens` are those that the queue has not yet been asked about. */
  end(atMs: number, outputTokens: number): void;
}

/** The stay of a request whose reply waits for the queue. */
export interface Ticket extends Stay {
  /** Resolves when it may be sent. */
  readonly admitted: Promise<void>;
  /** When its first token is due, if nothing else arrives. */
  firstDueMs(): number;
  /** How many of its tokens would have been made by now. Infinite once the queue has given up. */
  tokensBy(atMs: number): number;
}

/** Taken when a request has been read, so that the time to count its tokens does not show. */
export interface Opening {
  /** How long it would wait for its first token: in all, and with the queue empty. */
  waitMs(tokens: number): { readonly total: number; readonly alone: number };
  /** `extraMs` is for work that the engine does beside its queue. */
  join(work: Work, extraMs: number): Ticket;
}

/** Says when requests would be served if every prompt were a miss. */
export interface Queue {
  terms: QueueTerms;
  /** It cannot foretell the engine now, so a request that joins it must have no hit to hide. */
  readonly hasGivenUp: boolean;
  open(): Opening;
  /** For work that has been sent already, by this gateway or another. */
  add(work: Work): Stay;
}
