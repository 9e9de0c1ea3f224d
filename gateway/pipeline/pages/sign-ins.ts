import { randomBytes } from "node:crypto";
import { CompactEncrypt, compactDecrypt } from "jose";
import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { digestOf, type RecordKey, Records } from "../../state/records/records.ts";

export const SIGN_IN_LIFETIME_MS = 8 * 3_600_000;

const TICKET = /^([0-9a-f]{32})\.[0-9a-f]{64}$/;
const KIND = {
  name: "sign-ins",
  /** It has no credential once its holder has signed out. */
  schema: z.object({ sealedCredential: z.string().optional() }),
  /** For each holder, so that nobody can sign another out. */
  room: { maxCount: 32, whenFull: "evict" },
} as const;

export interface SignInParts {
  readonly records: RecordStore | undefined;
  readonly secret: string;
  readonly clock: Clock;
}

/**
 * Who is signed in, on all gateways that share the store. A browser holds a random ticket, and the store
 * holds the credential, encrypted under that ticket. It is checked afresh at each use, so whatever
 * revokes a key also ends its sign-ins.
 */
export class SignIns {
  readonly #records: Records<z.output<typeof KIND.schema>>;
  readonly #secret: string;

  constructor({ records, secret, clock }: SignInParts) {
    this.#records = new Records(records, KIND, clock);
    this.#secret = secret;
  }

  /** Resolves with the ticket. */
  async begin(holder: string, credential: string): Promise<string> {
    const owner = derive(this.#secret, "sign-in holder", [holder]).slice(0, 32);
    const ticket = `${owner}.${randomBytes(32).toString("hex")}`;
    const sealedCredential = await new CompactEncrypt(Buffer.from(credential))
      .setProtectedHeader({ alg: "dir", enc: "A256GCM" })
      .encrypt(this.#cipherKeyOf(ticket));
    const expiresAtMs = CALENDAR.nowMs() + SIGN_IN_LIFETIME_MS;
    await this.#records.update(keyOf(ticket), () => ({ value: { sealedCredential }, expiresAtMs }));
    return ticket;
  }

  /** Nothing if the sign-in has ended. A record that was restored may lack its sign-out. */
  async credentialOf(ticket: string): Promise<string | undefined> {
    if (!TICKET.test(ticket)) return undefined;
    const { value, isSuspect } = await this.#records.read(keyOf(ticket));
    if (isSuspect || value?.sealedCredential === undefined) return undefined;
    return compactDecrypt(value.sealedCredential, this.#cipherKeyOf(ticket)).then(
      ({ plaintext }) => Buffer.from(plaintext).toString(),
      // The deployment's secret has changed.
      () => undefined,
    );
  }

  async end(ticket: string): Promise<void> {
    if (!TICKET.test(ticket)) return;
    await this.#records.update(keyOf(ticket), ({ expiresAtMs }) =>
      expiresAtMs === undefined ? undefined : { value: {}, expiresAtMs },
    );
  }

  #cipherKeyOf(ticket: string): Buffer {
    return Buffer.from(derive(this.#secret, "sign-in", [ticket]), "hex");
  }
}

function keyOf(ticket: string): RecordKey {
  return { owner: ticket.slice(0, 32), id: digestOf("sign-in", ticket) };
}
