import type { Limits } from "../../proto/config/limits.ts";
import { GatewayError } from "../core/errors.ts";

/** Where a request declares the bytes that it keeps in memory. */
export interface ByteAccount {
  /** Throws a 503 if there is no room. */
  add(bytes: number): void;
}

/** Bounds the bytes that all requests hold together. One principal gets at most half. */
export class ByteBudget {
  readonly #maxBytes: number;
  readonly #maxPartyBytes: number;
  readonly #bytesByParty = new Map<string, number>();
  #totalBytes = 0;

  constructor({ maxBufferedBytes, maxBodyBytes }: Limits) {
    this.#maxBytes = maxBufferedBytes;
    this.#maxPartyBytes = Math.max(maxBufferedBytes / 2, 2 * maxBodyBytes);
  }

  get totalBytes(): number {
    return this.#totalBytes;
  }

  take(principal: string, bytes: number): void {
    const partyBytes = (this.#bytesByParty.get(principal) ?? 0) + bytes;
    if (this.#totalBytes + bytes > this.#maxBytes || partyBytes > this.#maxPartyBytes) {
      const message = "The gateway has no memory for this request now. Try again shortly.";
      throw new GatewayError("overloaded", message, { rule: "buffered_bytes" });
    }
    this.#bytesByParty.set(principal, partyBytes);
    this.#totalBytes += bytes;
  }

  giveBack(principal: string, bytes: number): void {
    const partyBytes = (this.#bytesByParty.get(principal) ?? 0) - bytes;
    if (partyBytes > 0) this.#bytesByParty.set(principal, partyBytes);
    else this.#bytesByParty.delete(principal);
    this.#totalBytes -= bytes;
  }
}
