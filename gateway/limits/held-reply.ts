import type { Limits } from "../../proto/config/limits.ts";
import { GatewayError } from "../core/errors.ts";
import { type GenerationEvent, sizeOf } from "../core/events.ts";
import type { ByteAccount } from "./byte-budget.ts";

/** The size of output that is kept back, against the bound on one reply and on all together. */
export class HeldReply {
  readonly #maxBytes: number;
  readonly #account: ByteAccount | undefined;
  #sizeBytes = 0;

  constructor({ maxReplyBytes }: Limits, account?: ByteAccount) {
    this.#maxBytes = maxReplyBytes;
    this.#account = account;
  }

  get sizeBytes(): number {
    return this.#sizeBytes;
  }

  count(event: GenerationEvent): void {
    const bytes = sizeOf(event);
    this.#sizeBytes += bytes;
    if (this.#sizeBytes > this.#maxBytes) {
      throw new GatewayError("reply_too_large", `The reply passed ${this.#maxBytes} bytes.`);
    }
    this.#account?.add(bytes);
  }
}
