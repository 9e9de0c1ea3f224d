import type { EventStream, GenerationEvent, Shortcut } from "../../../../core/events.ts";
import { Fifo } from "../../../../core/fifo.ts";

type Result = IteratorResult<GenerationEvent, undefined>;

export interface Source {
  /** Called when the reader wants an event and none is waiting. */
  pull(): void;
  /** The reader has left before the end. */
  cancel(): void;
}

const DONE: Result = { done: true, value: undefined };

/** Events that are pushed in and read as a stream. A chain of generators costs five times as much. */
export class EventQueue implements EventStream {
  readonly #source: Source;
  readonly #events = new Fifo<GenerationEvent>();
  #failure: { readonly error: unknown } | undefined;
  #isOver = false;
  #shortcut: Shortcut | undefined;
  #reader: { resolve(result: Result): void; reject(error: unknown): void } | undefined;

  constructor(source: Source) {
    this.#source = source;
  }

  get length(): number {
    return this.#events.length;
  }

  offerTo(shortcut: Shortcut): void {
    this.#shortcut = shortcut;
  }

  push(event: GenerationEvent): void {
    if (this.#isOver || (this.#reader && this.#isTaken(event))) return;
    this.#isOver = event.kind === "finish";
    if (this.#reader === undefined) this.#events.push(event);
    this.#reader?.resolve({ done: false, value: event });
    this.#reader = undefined;
  }

  /** The events before it are still read first. */
  fail(error: unknown): void {
    if (this.#isOver) return;
    this.#isOver = true;
    this.#failure = { error };
    this.#reader?.reject(error);
    this.#reader = undefined;
  }

  next(): Promise<Result> {
    let value = this.#events.take();
    while (value !== undefined && this.#isTaken(value)) value = this.#events.take();
    if (value !== undefined) return Promise.resolve({ done: false, value });
    if (this.#failure) return Promise.reject(this.#failure.error);
    if (this.#isOver) return Promise.resolve(DONE);
    return new Promise((resolve, reject) => {
      this.#reader = { resolve, reject };
      this.#source.pull();
    });
  }

  async return(): Promise<Result> {
    if (!this.#isOver) this.#source.cancel();
    return DONE;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  #isTaken(event: GenerationEvent): boolean {
    return event.kind !== "finish" && this.#shortcut?.takes(event) === true;
  }
}
