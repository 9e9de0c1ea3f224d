import type { Logger } from "../../core/log.ts";

/** Says once that a bulletin has stopped working, and once that it works again. */
export class OutageLog {
  readonly #log: Logger;
  readonly #advice: string;
  #isOut = false;

  constructor(log: Logger, advice: string) {
    this.#log = log;
    this.#advice = advice;
  }

  noteFailure(reason: string): void {
    if (this.#isOut) return;
    this.#isOut = true;
    this.#log.warn({ reason, advice: this.#advice }, "other gateways cannot be heard");
  }

  noteSuccess(): void {
    if (!this.#isOut) return;
    this.#isOut = false;
    this.#log.info("other gateways can be heard again");
  }
}
