import type { Limits } from "../../proto/config/limits.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { capsOf, Holdings } from "./shares.ts";

/** Where a request declares the bytes that it keeps in memory. */
export interface ByteAccount {
  /** Throws a 503 if there is no room. */
  add(bytes: number): void;
}

/** Bounds the bytes that all requests hold together, and each tenant's and principal's part. */
export class ByteBudget {
  readonly #limits: Limits;
  readonly #held = new Holdings();

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  get totalBytes(): number {
    return this.#held.total;
  }

  take(caller: Caller, bytes: number): void {
    const { maxBufferedBytes, maxBodyBytes } = this.#limits;
    const shares = capsOf(caller.neighbours, this.#limits, maxBufferedBytes, maxBufferedBytes / 2);
    // No share is too small for the largest body, both as it was sent and decompressed.
    const principal = Math.max(shares.principal, 2 * maxBodyBytes);
    const caps = { tenant: Math.max(shares.tenant, principal), principal };
    if (this.#held.total + bytes > maxBufferedBytes || !this.#held.allows(caller, caps, bytes)) {
      const message = "The gateway has no memory for this request now. Try again shortly.";
      throw new GatewayError("overloaded", message, { rule: "buffered_bytes" });
    }
    this.#held.add(caller, bytes);
  }

  giveBack(caller: Caller, bytes: number): void {
    this.#held.add(caller, -bytes);
  }
}
