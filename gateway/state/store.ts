import { z } from "zod";
import { InputError } from "../../proto/input/input-error.ts";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { parseJson } from "../../proto/support/json.ts";
import type { DrawAll } from "../limits/buckets.ts";
import type { UsageStore } from "../usage/usage-store.ts";
import { type Revocations, storedFormOf, storedRevocationsSchema } from "./revocations.ts";

const FORMAT_VERSION = 1;

/** Keeps one text, which several gateways may read and replace. */
export interface Store {
  /** What it holds outlasts this process. */
  readonly isDurable: boolean;
  /** Nothing if the text still has the head `knownHead`. */
  read(knownHead: string | undefined): Promise<Reading | undefined>;
  /**
   * Replaces the text, if its head is still `expectedHead`. The text is made from the stamp that
   * `read` will give for as long as nothing can have been lost.
   */
  write(expectedHead: string, textFor: (stamp: string) => string): Promise<boolean>;
  /** Rate buckets that gateways share, where the store is quick enough for each request. */
  readonly draw?: DrawAll<Promise<number>>;
  /** Absent where nothing can be kept. */
  readonly usage?: UsageStore;
  close(): void;
}

export interface Reading {
  /** Changes whenever the text or the stamp does. */
  readonly head: string;
  /** Names this very file or server process. A copy, a restart or a failover has another. */
  readonly stamp: string;
  readonly text: string | undefined;
}

export interface Decoded {
  /** Absent if the text is damaged. */
  readonly record?: Revocations;
  /** The record lies where it was written, so no later write can have been lost. */
  readonly isInPlace: boolean;
}

const envelopeSchema = z.object({
  version: z.int(),
  stamp: z.unknown().optional(),
  sha256: z.unknown().optional(),
  record: z.unknown().optional(),
});

export function encode(record: Revocations, stamp: string): string {
  const stored = storedFormOf(record);
  const sha256 = sha256Hex(JSON.stringify(stored));
  return `${JSON.stringify({ version: FORMAT_VERSION, stamp, sha256, record: stored })}\n`;
}

/** Throws for the work of a later release, which must not be taken for damage and replaced. */
export function decode(text: string, stamp: string): Decoded {
  const envelope = envelopeSchema.safeParse(parseJson(text.trim())).data;
  if (envelope !== undefined && envelope.version > FORMAT_VERSION) {
    throw new InputError(
      "state: the record of purges (revocations.json, or kvfence:revocations) is from a newer " +
        "kvfence. Upgrade, or delete it to start again with cold caches.",
    );
  }
  const isWhole = envelope?.sha256 === sha256Hex(JSON.stringify(envelope?.record ?? null));
  const record = isWhole ? storedRevocationsSchema.safeParse(envelope?.record).data : undefined;
  return { record, isInPlace: envelope?.stamp === stamp };
}
