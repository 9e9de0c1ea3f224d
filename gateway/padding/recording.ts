import type { EventStream, GenerationEvent } from "../core/events.ts";
import { Fifo } from "../core/fifo.ts";
import type { HeldReply } from "../limits/held-reply.ts";

/** An event, or the failure that ends a reply. */
export type Arrival = { readonly event: GenerationEvent } | { readonly error: unknown };

/** Reads a generation as fast as the engine writes it, and holds it up to a bound. */
export class Recording {
  readonly held = new Fifo<Arrival>();
  isStopped = false;
  readonly #size: HeldReply;

  constructor(size: HeldReply) {
    this.#size = size;
  }

  record(generation: Promise<EventStream>): void {
    this.#read(generation).catch((error) => this.held.push({ error }));
  }

  /** Leaving the events unread is what stops the engine. */
  stop(): void {
    this.isStopped = true;
  }

  async #read(generation: Promise<EventStream>): Promise<void> {
    for await (const event of await generation) {
      if (this.isStopped) return;
      // The bound is on the total, since more is held at once for a hit than for a miss. Pausing the
      // engine instead would let the client's pace make later events late.
      this.#size.count(event);
      this.held.push({ event });
    }
  }
}
