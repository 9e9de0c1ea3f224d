import type { Counts, SendText } from "../serving/lane.ts";

/** Gathers one reply's text during a slot, and sends it as one event at the slot's end. */
export class HeldText {
  readonly #send: SendText;
  readonly #nextBoundary: () => Promise<void>;
  #held: { text: string; counts?: Counts } | undefined;
  /** Resolves once the reader has taken all that was sent. */
  #taken: Promise<void> = Promise.resolve();

  constructor(send: SendText, nextBoundary: () => Promise<void>) {
    this.#send = send;
    this.#nextBoundary = nextBoundary;
  }

  /** Waits only for a reader who has not yet taken an earlier slot's text. */
  add(text: string, counts?: Counts): Promise<void> {
    if (this.#held === undefined) {
      this.#held = { text: "" };
      void this.#nextBoundary().then(() => this.#release());
    }
    this.#held.text += text;
    if (counts) this.#held.counts = { ...this.#held.counts, ...counts };
    return this.#taken;
  }

  /** Waits for the slot's end, and for the text that leaves then. */
  async end(): Promise<void> {
    await this.#nextBoundary();
    await this.#taken;
  }

  #release(): void {
    const { text = "", counts } = this.#held ?? {};
    this.#held = undefined;
    this.#taken = this.#taken.then(() => this.#send(text, counts));
    // The reply learns of a failure at its next `add` or `end`.
    this.#taken.catch(() => {});
  }
}
