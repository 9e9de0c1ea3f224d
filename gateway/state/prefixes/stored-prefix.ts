import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import type { RecordKey } from "../records/records.ts";
import type { Revocations } from "../revocations.ts";

const CIPHER = "aes-256-gcm";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** What is not encrypted lets a gateway with another secret count, list, replace and purge it. */
export const storedPrefixSchema = z.object({
  writeId: z.string(),
  tenant: z.string(),
  /** A hash of who registered it. */
  holder: z.string(),
  reach: z.enum(["key", "tenant"]),
  /** What a purge finds it by. */
  tags: z.array(z.string()),
  /** Of the revocations when its registration began. A purge with a higher one covers it. */
  revision: z.int(),
  /** Of the revocations that it was last checked against. */
  generation: z.string().optional(),
  sizeBytes: z.int(),
  createdAtMs: z.number(),
  /** Its name, its text and who registered it. */
  encrypted: z.string(),
});

export type StoredPrefix = z.output<typeof storedPrefixSchema>;

/** The revision of the last purge that covers it, if any does. */
export function purgeOf(stored: StoredPrefix, { purges }: Revocations): number | undefined {
  const own = purges.get(stored.tenant);
  const revision = own ? Math.max(...stored.tags.map((tag) => own.get(tag) ?? 0)) : 0;
  return revision > stored.revision ? revision : undefined;
}

export function encrypt(secret: string, key: RecordKey, text: string): string {
  const nonce = randomBytes(NONCE_BYTES);
  const cipher = createCipheriv(CIPHER, cipherKeyOf(secret, key), nonce);
  const body = [cipher.update(text, "utf8"), cipher.final()];
  return Buffer.concat([nonce, cipher.getAuthTag(), ...body]).toString("base64");
}

/** Nothing if it was written under another secret or another record's key, or has been altered. */
export function decrypt(secret: string, key: RecordKey, encrypted: string): string | undefined {
  const bytes = Buffer.from(encrypted, "base64");
  try {
    const nonce = bytes.subarray(0, NONCE_BYTES);
    const options = { authTagLength: TAG_BYTES };
    const decipher = createDecipheriv(CIPHER, cipherKeyOf(secret, key), nonce, options);
    decipher.setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES));
    const body = decipher.update(bytes.subarray(NONCE_BYTES + TAG_BYTES));
    return Buffer.concat([body, decipher.final()]).toString("utf8");
  } catch {
    return undefined;
  }
}

function cipherKeyOf(secret: string, { owner, id }: RecordKey): Buffer {
  return Buffer.from(derive(secret, "stored prefix", [owner, id]), "hex");
}
