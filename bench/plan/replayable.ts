import type { Identity } from "../../kvcache/domain.ts";
import type { PublicPrefix } from "../../kvcache/prefix-cache.ts";
import { TRACE_BLOCK_CHARACTERS, type TracePart, type TraceRecord } from "../../proto/trace.ts";
import { opensMessage, type TokenRates } from "./token-rates.ts";
import type { MooncakeRecord } from "./trace-file.ts";

/** A traced request as the cache sees it, with stand-in ids that are equal where its text was. */
export interface Replayable {
  readonly atMs: number;
  readonly identity: Identity;
  readonly namedSession?: string;
  readonly conversation: string;
  readonly ids: readonly number[];
  /** The ids and then the reply's, which the engine caches too. */
  readonly idsWithReply: readonly number[];
  readonly publicPrefix: PublicPrefix | undefined;
  readonly promptTokens: number;
  readonly tokensPerId: number;
  /** The ids that can hit. An engine always computes a prompt's last token. */
  readonly lookupLength: number;
}

const OPENING_ID = 0;

/**
 * One id stands for a whole block. The format has no identities, so the first block after the
 * `publicBlocks` stands for a user.
 */
export function fromMooncake(
  record: MooncakeRecord,
  blockTokens: number,
  publicBlocks: number,
): Replayable {
  const ids = record.hash_ids;
  const user = String(ids[publicBlocks]);
  return {
    atMs: record.timestamp,
    identity: { tenant: "", user },
    conversation: user,
    ids,
    idsWithReply: ids,
    publicPrefix: { partition: "assumed", tokens: ids.slice(0, publicBlocks) },
    promptTokens: record.input_length,
    tokensPerId: blockTokens,
    lookupLength: ids.length,
  };
}

/** One id stands for a token, so that the cache rounds to blocks as an engine's does. */
export function fromOwnTrace(record: TraceRecord, rates: TokenRates): Replayable {
  const { tenant, user, session, split, parts, partition } = record;
  const opening = new Array<number>(rates.perOpening).fill(OPENING_ID);
  const idsWithReply: number[] = [];
  let promptLength: number | undefined;
  let publicPrefix: PublicPrefix | undefined;
  for (const part of parts) {
    if (opensMessage(part)) idsWithReply.push(...opening);
    if (part.kind === "reply") promptLength = idsWithReply.length;
    appendIds(idsWithReply, part, rates.perCharacter);
    // The template's text after a registered prompt is public too.
    if (part.kind === "public" && partition)
      publicPrefix = { partition, tokens: [...idsWithReply, ...opening] };
  }
  const ids = idsWithReply.slice(0, promptLength);
  return {
    atMs: record.atMs,
    identity: { tenant, user, session, role: split },
    namedSession: record.namedSession,
    conversation: String(parts.find(({ kind }) => kind === "turn")?.blocks[0]),
    ids,
    // The last token of a reply is never run, so has no KV.
    idsWithReply: idsWithReply.slice(0, Math.max(ids.length, idsWithReply.length - 1)),
    publicPrefix,
    promptTokens: record.promptTokens,
    tokensPerId: record.promptTokens / (ids.length || 1),
    lookupLength: Math.max(0, ids.length - 1),
  };
}

function appendIds(ids: number[], { characters, blocks }: TracePart, perCharacter: number): void {
  const start = ids.length;
  for (const [index, block] of blocks.entries()) {
    const end =
      start + Math.round(perCharacter * Math.min(characters, (index + 1) * TRACE_BLOCK_CHARACTERS));
    while (ids.length < end) ids.push(block);
  }
}
