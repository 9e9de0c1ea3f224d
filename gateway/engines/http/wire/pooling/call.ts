import type { Signal } from "../../../../core/cancellation.ts";
import type { FinishEvent } from "../../../../core/events.ts";
import type { AskedPooling } from "../../../../core/pooling.ts";
import { MAX_REPLY_BYTES } from "../client/bounded-reply.ts";
import type { Adapter } from "../generation/adapter.ts";
import { jsonBytes } from "../request/request-body.ts";
import { PoolingReply } from "./reply.ts";

export interface PoolingCall {
  readonly pooling: AskedPooling;
  readonly salt: string;
  readonly traceParent?: string;
  readonly timeoutMs: number;
  /** The most that its results may take once they are held. */
  readonly maxHeldBytes?: number;
}

/** A number takes up to 25 characters in JSON, and under 6 once it is held. */
const SENT_BYTES_PER_HELD_BYTE = 5;

/** The engine gets the fields that this writes, and the caller those that it reads, and no others. */
export async function sendPooling(
  adapter: Adapter,
  { pooling, salt, traceParent, timeoutMs, maxHeldBytes = 0 }: PoolingCall,
  signal: Signal,
): Promise<FinishEvent> {
  const { client, dialect, entry } = adapter;
  const body = jsonBytes({
    ...pooling.options,
    model: entry.upstreamModel,
    ...fieldsOf(pooling, adapter),
    cache_salt: dialect.hasSalt ? salt : undefined,
  });
  const reply = new PoolingReply(pooling);
  const maxBytes = Math.max(MAX_REPLY_BYTES, SENT_BYTES_PER_HELD_BYTE * maxHeldBytes);
  const bounds = { timeoutMs, maxBytes, keptBytes: 0, onChunk: reply.read };
  await client.read({ path: `/v1/${pooling.task}`, body, traceParent, ...bounds }, signal);
  return reply.finish();
}

/** An engine that we know is asked for its shortest reply. Another may refuse what the caller did not ask. */
function fieldsOf(pooling: AskedPooling, { entry }: Adapter): object {
  const isKnown = entry.engine !== "openai";
  if (pooling.task === "rerank") {
    const { query, inputs: documents } = pooling;
    return { query, documents, return_documents: isKnown ? false : undefined };
  }
  return {
    input: pooling.inputs,
    encoding_format: isKnown ? "base64" : pooling.encoding,
    dimensions: pooling.dimensions,
  };
}
