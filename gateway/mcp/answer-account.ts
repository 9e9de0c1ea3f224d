import type { ByteAccount } from "../limits/byte-budget.ts";

/** Counts one call's answer against its tenant's share, from its first byte until the client has it. */
export class AnswerAccount implements ByteAccount {
  readonly #request: ByteAccount;
  #countedBytes = 0;

  constructor(request: ByteAccount) {
    this.#request = request;
  }

  add(bytes: number): void {
    this.#request.add(bytes);
    this.#countedBytes += bytes;
  }

  /** For a result that was not counted as it came: a built-in tool's, or one on a resumed stream. */
  raiseTo(bytes: number): void {
    if (bytes > this.#countedBytes) this.add(bytes - this.#countedBytes);
  }
}
