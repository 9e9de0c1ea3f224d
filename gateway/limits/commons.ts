import type { Priority } from "../../proto/config/policies.ts";
import type { Signal } from "../core/cancellation.ts";
import type { Caller } from "../identity/caller.ts";

/** What the limits know of a caller. */
export type Holder = Pick<Caller, "identity" | "principal" | "neighbours">;

export interface Cell {
  value: number;
}

export interface Numbers {
  get(name: string): number | undefined;
  set(name: string, value: number): void;
  delete(name: string): void;
}

export type Stage = "unstarted" | "started" | "freed";

/** A request's leave to go to a replica. Each function counts once, however often it is called. */
export interface Seat {
  /** It should go behind other requests in the engine's queue. */
  readonly yieldsInEngine: boolean;
  noteFirstToken(): void;
  free(): void;
}

export interface Claim {
  readonly holder: Holder;
  readonly priority: Priority;
}

/** A model's queues are made at first use, so a claim on one says which model it is for. */
export interface Application extends Claim {
  /** Absent for a place in the gateway. */
  readonly model?: string;
}

export interface Step extends Claim {
  readonly from: Stage;
  readonly to: Stage;
}

/**
 * All waiting is done on the main thread, so that one order holds for the whole gateway. While any
 * request waits, room is freed there too, so room that a thread finds is room that no waiter can use.
 */
export interface MainQueues {
  wait(application: Application, signal: Signal): Promise<Seat>;
  advance(queueName: string, step: Step): void;
}

/** Where the limits keep their counts. The same name gives the same count on each thread of a gateway. */
export interface Commons {
  readonly threadCount: number;
  /** Absent on the main thread itself. */
  readonly main?: MainQueues;
  /** For rates, unless a single thread keeps its own. */
  readonly buckets?: Numbers;
  /** On the main thread, how each queue takes the steps that other threads send it. */
  readonly queues?: Map<string, (step: Step) => void>;
  cell(name: string, initial?: number): Cell;
  numbers(name: string): Numbers;
  /** No other thread reads or changes a count meanwhile. Calls may nest. */
  exclusively<Result>(work: () => Result): Result;
}

export const ONE_THREAD: Commons = {
  threadCount: 1,
  cell: (_name, initial = 0) => ({ value: initial }),
  numbers: () => new Map(),
  exclusively: (work) => work(),
};
