import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import type { RecordKey } from "../records/records.ts";
import type { Revocations } from "../revocations.ts";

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

/** So a prefix does not open under another secret, or in another record's place. */
export function cipherKeyOf(secret: string, { owner, id }: RecordKey): string {
  return derive(secret, "stored prefix", [owner, id]);
}
