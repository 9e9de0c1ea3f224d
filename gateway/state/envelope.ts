import { z } from "zod";
import { sha256Hex } from "../../proto/support/bearer-token.ts";
import { parseJson } from "../../proto/support/json.ts";

const envelopeSchema = z.object({
  version: z.int(),
  stamp: z.unknown().optional(),
  sha256: z.unknown().optional(),
  record: z.unknown().optional(),
});

export interface Reading {
  /** Changes whenever the text or the stamp does. */
  readonly head: string;
  /** Names this very file or server process. A copy, a restart or a failover has another. */
  readonly stamp: string;
  readonly text: string | undefined;
}

export interface Unwrapped {
  /** 0 if the text is no envelope at all. */
  readonly version: number;
  /** Absent if the text is damaged. */
  readonly record: unknown;
  readonly isInPlace: boolean;
}

/** A record as it is stored: with its format's version, a checksum, and the place it was written to. */
export function wrap(record: object, version: number, stamp: string): string {
  const sha256 = sha256Hex(JSON.stringify(record));
  return `${JSON.stringify({ version, stamp, sha256, record })}\n`;
}

export function unwrap(text: string, stamp: string): Unwrapped {
  const envelope = envelopeSchema.safeParse(parseJson(text.trim())).data;
  const isWhole = envelope?.sha256 === sha256Hex(JSON.stringify(envelope?.record ?? null));
  return {
    version: envelope?.version ?? 0,
    record: isWhole ? envelope?.record : undefined,
    isInPlace: envelope?.stamp === stamp,
  };
}
