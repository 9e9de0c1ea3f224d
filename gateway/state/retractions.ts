import { hash } from "node:crypto";
import { encodeFields, type Field } from "../../kvcache/derive.ts";
import { GatewayError } from "../core/errors.ts";
import type { Revocations } from "./revocations.ts";

/** A document or system that has influenced a value. */
export interface Source {
  readonly id: string;
  readonly version?: string;
}

/** The record is rewritten whole on each change. A retraction of one version takes two entries. */
const MAX_ENTRIES = 100_000;

export function withRetraction(record: Revocations, tenant: string, source: Source): Revocations {
  const { id, version } = source;
  const entries =
    version === undefined
      ? [entryOf("all", tenant, id)]
      : [entryOf("one", tenant, id, version), entryOf("some", tenant, id)];
  const retractions = new Set([...record.retractions, ...entries]);
  if (retractions.size > MAX_ENTRIES) {
    throw new GatewayError("retractions_full", `The record holds ${MAX_ENTRIES} entries at most.`);
  }
  return { ...record, retractions };
}

/** A source that names no version may be any of them. */
export function isRetracted({ retractions }: Revocations, tenant: string, source: Source): boolean {
  const { id, version } = source;
  if (retractions.size === 0) return false;
  const own =
    version === undefined ? entryOf("some", tenant, id) : entryOf("one", tenant, id, version);
  return retractions.has(own) || retractions.has(entryOf("all", tenant, id));
}

/** It takes no secret, so that retractions outlast a rotation. */
function entryOf(versions: "all" | "some" | "one", ...names: Field[]): string {
  return hash("sha256", encodeFields([versions, ...names]), "base64url").slice(0, 22);
}
