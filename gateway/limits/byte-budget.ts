import type { Limits } from "../../proto/config/limits.ts";
import { GatewayError } from "../core/errors.ts";
import type { Caller } from "../identity/caller.ts";
import { type Commons, ONE_THREAD } from "./commons.ts";
import { type Caps, capsOf, Holdings } from "./shares.ts";

/** The part of a user's share by which replies under way may pass a share, so that new work is refused first. */
const OVERDRAFT = 0.25;

/** Where a request declares the bytes that it keeps in memory. */
export interface ByteAccount {
  /** Throws a 503 if there is no room. */
  add(bytes: number): void;
}

/** Bounds the bytes that all requests hold together, and each tenant's and principal's part. */
export class ByteBudget {
  readonly #limits: Limits;
  readonly #commons: Commons;
  readonly #held: Holdings;

  constructor(limits: Limits, commons = ONE_THREAD) {
    this.#commons = commons;
    this.#held = new Holdings("bytes", commons);
    this.#limits = limits;
  }

  get totalBytes(): number {
    return this.#held.total;
  }

  capsOf({ neighbours }: Caller): Caps {
    const { maxBufferedBytes, maxBodyBytes } = this.#limits;
    const shares = capsOf(neighbours, this.#limits, maxBufferedBytes, maxBufferedBytes / 2);
    // No share is too small for the largest body, both as it was sent and decompressed.
    const principal = Math.min(maxBufferedBytes, Math.max(shares.principal, 2 * maxBodyBytes));
    return { tenant: Math.max(shares.tenant, principal), principal };
  }

  take(caller: Caller, bytes: number, isUnderWay = false): void {
    const caps = this.capsOf(caller);
    const needed = isUnderWay ? bytes - caps.principal * OVERDRAFT : bytes;
    this.#commons.exclusively(() => {
      const hasRoom = this.#held.total + bytes <= this.#limits.maxBufferedBytes;
      if (!hasRoom || !this.#held.allows(caller, caps, needed)) {
        const message = "The gateway has no memory for this request now. Try again shortly.";
        throw new GatewayError("overloaded", message, { rule: "buffered_bytes" });
      }
      this.#held.add(caller, bytes);
    });
  }

  giveBack(caller: Caller, bytes: number): void {
    this.#commons.exclusively(() => this.#held.add(caller, -bytes));
  }
}
