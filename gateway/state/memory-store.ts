import type { Reading } from "./envelope.ts";
import type { Store } from "./store.ts";

/** For a gateway that can write nowhere. Each start is a new generation, so purges still hold. */
export class MemoryStore implements Store {
  readonly isDurable = false;
  #reading: Reading = { head: "0", stamp: "memory", text: undefined };

  async read(knownHead: string | undefined): Promise<Reading | undefined> {
    return knownHead === this.#reading.head ? undefined : this.#reading;
  }

  async write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean> {
    const { head, stamp } = this.#reading;
    if (head !== expectedHead) return false;
    this.#reading = { head: String(Number(head) + 1), stamp, text: textFor(stamp) };
    return true;
  }

  close(): void {}
}
