import type { Vocabulary } from "./tokenizer.ts";

/** Turns one reply's tokens into text that is safe to send: whole characters, and no stop string. */
export class OutputText {
  readonly #tokenBytes: Vocabulary["tokenBytes"];
  readonly #stops: readonly string[];
  readonly #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #dropsLeadingSpace: boolean;
  /** Text that may turn out to be the start of a stop string. */
  #held = "";
  #stopText: string | undefined;

  constructor(vocabulary: Vocabulary, stops: readonly string[]) {
    this.#tokenBytes = vocabulary.tokenBytes;
    this.#dropsLeadingSpace = vocabulary.opensWithSpace;
    this.#stops = stops.filter((stop) => stop !== "");
  }

  get hasStopped(): boolean {
    return this.#stopText !== undefined;
  }

  /** The stop string that ended the text. */
  get stopText(): string | undefined {
    return this.#stopText;
  }

  /** Adds a token, and returns the text that it releases. */
  push(token: number): string {
    const text = this.#held + this.#decode(token);
    const stopAt = Math.min(
      ...this.#stops.map((stop) => text.indexOf(stop)).filter((at) => at >= 0),
    );
    if (Number.isFinite(stopAt)) {
      this.#stopText = this.#stops.find((stop) => text.startsWith(stop, stopAt));
      this.#held = "";
      return text.slice(0, stopAt);
    }
    const holdAt = this.#startOfPossibleStop(text);
    this.#held = text.slice(holdAt);
    return text.slice(0, holdAt);
  }

  /** The text still held at the end. The bytes of an unfinished character are dropped. */
  flush(): string {
    return this.#held;
  }

  #decode(token: number): string {
    const bytes = Buffer.from(this.#tokenBytes[token] ?? "", "latin1");
    const text = this.#decoder.decode(bytes, { stream: true });
    if (!this.#dropsLeadingSpace || text === "") return text;
    this.#dropsLeadingSpace = false;
    return text.replace(/^ /, "");
  }

  #startOfPossibleStop(text: string): number {
    for (let start = 0; start < text.length; start++) {
      const tail = text.slice(start);
      if (this.#stops.some((stop) => stop.startsWith(tail))) return start;
    }
    return text.length;
  }
}
