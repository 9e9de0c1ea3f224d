import type { Signal } from "../core/cancellation.ts";
import type { ByteAccount } from "../limits/byte-budget.ts";
import type { BodyPermit } from "../limits/permit.ts";

export interface Sized<Value> {
  readonly value: Value;
  /** Roughly, as JSON. */
  readonly sizeBytes: number;
}

export function sized<Value>(value: Value): Sized<Value> {
  return { value, sizeBytes: JSON.stringify(value).length };
}

/** Counts one call's answer against its tenant's share, from its first byte until the client has it. */
export class AnswerAccount implements ByteAccount {
  readonly #request: BodyPermit;
  #countedBytes = 0;

  constructor(request: BodyPermit) {
    this.#request = request;
  }

  add(bytes: number): void {
    this.#request.add(bytes);
    this.#countedBytes += bytes;
  }

  /** Cleaning and writing a large answer is one long step, so it takes turns with large bodies. */
  awaitTurn(signal: Signal): Promise<void> | undefined {
    return this.#request.turnToParse(this.#countedBytes, signal);
  }

  /** For a result that was not counted as it came: a built-in tool's, or one on a resumed stream. */
  raiseTo(bytes: number): void {
    if (bytes > this.#countedBytes) this.add(bytes - this.#countedBytes);
  }
}
