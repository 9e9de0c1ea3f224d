import type { Clock } from "../core/clock.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import { Fifo } from "../core/fifo.ts";
import type { HeldReply } from "../limits/held-reply.ts";

/** An event or the failure that ends a reply, with the time that it came from the engine. */
export type Arrival =
  | { readonly atMs: number; readonly event: GenerationEvent }
  | { readonly atMs: number; readonly error: unknown };

/** Reads a generation as fast as the engine writes it, and holds it up to a bound. */
export class Recording {
  readonly #size: HeldReply;
  readonly #clock: Clock;
  readonly #held = new Fifo<Arrival>();
  #isStopped = false;
  #onArrival = (): void => {};

  constructor(generation: Promise<EventStream>, size: HeldReply, clock: Clock) {
    this.#clock = clock;
    this.#size = size;
    this.#record(generation).catch((error) => this.#add({ atMs: this.#clock.nowMs(), error }));
  }

  /** Not to be called again after a finish or an error. */
  async next(): Promise<Arrival> {
    for (;;) {
      const arrival = this.#held.take();
      if (arrival !== undefined) return arrival;
      await new Promise<void>((resolve) => {
        this.#onArrival = resolve;
      });
    }
  }

  /** Leaving the events unread is what stops the engine. */
  stop(): void {
    this.#isStopped = true;
  }

  async #record(generation: Promise<EventStream>): Promise<void> {
    for await (const event of await generation) {
      if (this.#isStopped) return;
      // The bound is on the total, since more is held at once for a hit than for a miss. Pausing the
      // engine instead would stamp later events with the client's pace.
      this.#size.count(event);
      this.#add({ atMs: this.#clock.nowMs(), event });
    }
  }

  #add(arrival: Arrival): void {
    this.#held.push(arrival);
    this.#onArrival();
  }
}
