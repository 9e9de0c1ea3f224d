import { z } from "zod";
import { derive } from "../../kvcache/derive.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import { decrypt, encrypt } from "./records/cipher.ts";
import type { RecordStore } from "./records/record-store.ts";
import { digestOf, type RecordKey, Records } from "./records/records.ts";

/** A folder is listed at each addition, so a tenant's records are spread over 256 groups. */
const GROUP_DIGITS = 2;

const KIND = {
  name: "responses",
  schema: z.string(),
  // A tenant's rate of bytes is what bounds them. This only backs it up.
  room: { maxCount: 4096, whenFull: "refuse" },
} as const;

/** Whose items these are. */
export interface Shelf {
  readonly tenant: string;
  /** Stands for a domain, and changes when that is purged. */
  readonly secret: string;
}

export interface FoundText {
  readonly text: string;
  /** More than half of its life has passed. */
  readonly isAging: boolean;
}

/**
 * Texts that a client may refer to by id. A record's name and its cipher's key both derive from the
 * id, which is stored nowhere, so neither the store nor the gateway's secret is enough to read one.
 */
export class StoredItems {
  readonly #records: Records<string>;
  readonly #ttlMs: number;

  constructor(store: RecordStore | undefined, ttlMs: number, clock: Clock) {
    this.#records = new Records(store, KIND, clock);
    this.#ttlMs = ttlMs;
  }

  async read(shelf: Shelf, id: string): Promise<FoundText | undefined> {
    const { value, expiresAtMs = 0 } = await this.#records.read(recordKeyOf(shelf, id));
    const text = value && decrypt(cipherKeyOf(shelf, id), value);
    if (!text) return undefined;
    return { text, isAging: expiresAtMs - CALENDAR.nowMs() < this.#ttlMs / 2 };
  }

  async write(shelf: Shelf, id: string, text: string): Promise<void> {
    const value = encrypt(cipherKeyOf(shelf, id), text);
    const expiresAtMs = CALENDAR.nowMs() + this.#ttlMs;
    await this.#records.update(recordKeyOf(shelf, id), () => ({ value, expiresAtMs }));
  }
}

function recordKeyOf({ tenant, secret }: Shelf, id: string): RecordKey {
  const name = digestOf(derive(secret, "name", [id]));
  return { owner: digestOf("responses", tenant, name.slice(0, GROUP_DIGITS)), id: name };
}

function cipherKeyOf({ secret }: Shelf, id: string): string {
  return derive(secret, "cipher", [id]);
}
