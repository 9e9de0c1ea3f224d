import { hash, randomUUID } from "node:crypto";
import type { Limits } from "../../../proto/config/limits.ts";
import { MAX_BUCKETS } from "../buckets.ts";
import type { Cell, Commons, MainQueues, Numbers, Step } from "../commons.ts";
import { Lock } from "./lock.ts";
import { Table } from "./table.ts";

/** A tenant's and a principal's, for a place, bytes, three tallies of seats, replicas, and waiting aside. */
const COUNTS_PER_REQUEST = 16;
const COUNTS = { least: 2 ** 14, most: 2 ** 21 };
const MAX_REMEMBERED_NAMES = 20_000;
/** The sum of two keys is still exact. */
const KEY_HEX_DIGITS = 12;

/** What each thread is given. */
export interface CommonMemory {
  readonly threadCount: number;
  /** Without it, a caller could choose a name that shares another's count. */
  readonly seed: string;
  readonly lock: SharedArrayBuffer;
  readonly counts: SharedArrayBuffer;
  readonly buckets: SharedArrayBuffer;
}

export function commonMemoryFor(threadCount: number, { maxRequests }: Limits): CommonMemory {
  const wanted = COUNTS_PER_REQUEST * maxRequests;
  return {
    threadCount,
    seed: randomUUID(),
    lock: new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT),
    counts: Table.memoryFor(Math.min(COUNTS.most, Math.max(COUNTS.least, wanted))),
    buckets: Table.memoryFor(MAX_BUCKETS / 2),
  };
}

/** One thread's view of the counts that all share. */
export class SharedCommons implements Commons {
  readonly threadCount: number;
  readonly buckets: Numbers;
  readonly queues = new Map<string, (step: Step) => void>();
  readonly #seed: string;
  readonly #lock: Lock;
  readonly #counts: Table;
  readonly #keys = new Map<string, number>();

  constructor(
    memory: CommonMemory,
    readonly main?: MainQueues,
  ) {
    this.threadCount = memory.threadCount;
    this.#seed = memory.seed;
    this.#lock = new Lock(memory.lock);
    this.#counts = new Table(memory.counts);
    this.buckets = this.#numbersIn(new Table(memory.buckets), 0);
  }

  cell(name: string, initial = 0): Cell {
    const [lock, counts, key] = [this.#lock, this.#counts, this.#keyOf(`cell ${name}`)];
    return {
      get value() {
        return lock.holding(() => counts.get(key)) ?? initial;
      },
      set value(value) {
        lock.holding(() => counts.set(key, value));
      },
    };
  }

  numbers(name: string): Numbers {
    // Hashed twice, so that no caller's name can have the key of a group.
    return this.#numbersIn(this.#counts, this.#keyOf(hash("sha256", this.#seed + name)));
  }

  exclusively<Result>(work: () => Result): Result {
    return this.#lock.holding(work);
  }

  #numbersIn(table: Table, groupKey: number): Numbers {
    const set = (name: string, value: number): void =>
      this.#lock.holding(() => table.set(groupKey + this.#keyOf(name), value));
    return {
      get: (name) => this.#lock.holding(() => table.get(groupKey + this.#keyOf(name))),
      set,
      delete: (name) => set(name, 0),
    };
  }

  #keyOf(name: string): number {
    const known = this.#keys.get(name);
    if (known !== undefined) return known;
    if (this.#keys.size === MAX_REMEMBERED_NAMES) this.#keys.clear();
    const key = 1 + Number.parseInt(hash("sha256", this.#seed + name).slice(0, KEY_HEX_DIGITS), 16);
    this.#keys.set(name, key);
    return key;
  }
}
