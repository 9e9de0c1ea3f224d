import type { HttpModel } from "../../../../../proto/config/models.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { FinishEvent } from "../../../../core/events.ts";
import type { AskedPooling } from "../../../../core/pooling.ts";
import { MAX_REPLY_BYTES } from "../client/bounded-reply.ts";
import type { EngineClient } from "../client/client.ts";
import { jsonBytes, withFields } from "../request/request-body.ts";
import type { EncodedPrompt, PoolingTerms, Sealed } from "../request/sealed.ts";
import { PoolingReply } from "./reply.ts";

/** A number takes up to 25 characters in JSON, and under 6 once it is held. */
const SENT_BYTES_PER_HELD_BYTE = 5;

/** The engine gets the fields that this writes, and a salt, and no others. */
export function encodePooling(entry: HttpModel, asked: AskedPooling): EncodedPrompt {
  const fields = { ...asked.options, model: entry.upstreamModel, ...inputFields(entry, asked) };
  return { kind: "text", json: jsonBytes({ ...fields, cache_salt: undefined }) };
}

export async function sendPooling(
  client: EngineClient,
  { prompt, salt }: Sealed,
  { asked, timeoutMs, maxHeldBytes = 0 }: PoolingTerms,
  traceParent: string | undefined,
  signal: Signal,
): Promise<FinishEvent> {
  const body = salt ? withFields(prompt, { cache_salt: salt }) : prompt.json;
  const reply = new PoolingReply(asked);
  const maxBytes = Math.max(MAX_REPLY_BYTES, SENT_BYTES_PER_HELD_BYTE * maxHeldBytes);
  const bounds = { timeoutMs, maxBytes, keptBytes: 0, onChunk: reply.read };
  await client.read({ path: `/v1/${asked.task}`, body, traceParent, ...bounds }, signal);
  return reply.finish();
}

/** An engine that we know is asked for its shortest reply. Another may refuse what the caller did not ask. */
function inputFields({ engine }: HttpModel, asked: AskedPooling): object {
  const isKnown = engine !== "openai";
  if (asked.task === "rerank") {
    const { query, inputs: documents } = asked;
    return { query, documents, return_documents: isKnown ? false : undefined };
  }
  return {
    input: asked.inputs,
    encoding_format: isKnown ? "base64" : asked.encoding,
    dimensions: asked.dimensions,
  };
}
