import { GatewayError } from "../errors.ts";
import { type EventStream, type GenerationEvent, sizeOf } from "../events.ts";

/** An event or the failure that ends a reply, with the time that it came from the engine. */
export type Arrival =
  | { readonly atMs: number; readonly event: GenerationEvent }
  | { readonly atMs: number; readonly error: unknown };

/** Reads a generation as fast as the engine writes it, and holds it up to a bound. */
export class Recording {
  readonly #maxBytes: number;
  readonly #held: Arrival[] = [];
  #totalBytes = 0;
  #isStopped = false;
  #onArrival = (): void => {};

  constructor(generation: Promise<EventStream>, maxBytes: number) {
    this.#maxBytes = maxBytes;
    this.#record(generation).catch((error) => this.#add({ atMs: performance.now(), error }));
  }

  /** Not to be called again after a finish or an error. */
  async next(): Promise<Arrival> {
    for (;;) {
      const arrival = this.#held.shift();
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
      this.#totalBytes += sizeOf(event);
      // The bound is on the total, since more is held at once for a hit than for a miss. Pausing the
      // engine instead would stamp later events with the client's pace.
      if (this.#totalBytes > this.#maxBytes) {
        throw new GatewayError("reply_too_large", `The reply passed ${this.#maxBytes} bytes.`);
      }
      this.#add({ atMs: performance.now(), event });
    }
  }

  #add(arrival: Arrival): void {
    this.#held.push(arrival);
    this.#onArrival();
  }
}
