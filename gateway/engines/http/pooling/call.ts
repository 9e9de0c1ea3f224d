import { z } from "zod";
import { parseJson } from "../../../../proto/support/json.ts";
import type { Signal } from "../../../core/cancellation.ts";
import type { FinishEvent } from "../../../core/events.ts";
import type { Pooling } from "../../../core/request.ts";
import type { Adapter } from "../adapter.ts";
import { malformed } from "../engine-errors.ts";
import { jsonBytes } from "../request-body.ts";

export interface PoolingCall {
  readonly pooling: Pooling;
  readonly salt: string;
  readonly traceParent?: string;
  readonly timeoutMs: number;
}

const index = z.int().min(0);
// A schema for each number would take longer than parsing them did.
const vector = z.custom<number[]>(
  (value) => Array.isArray(value) && value.every((each) => typeof each === "number"),
);

const usageSchema = z.object({
  prompt_tokens: z.int().min(0).nullish(),
  total_tokens: z.int().min(0).nullish(),
  prompt_tokens_details: z.object({ cached_tokens: z.int().min(0).nullish() }).nullish(),
});

const replySchema = z.object({
  data: z
    .array(
      z
        .object({ index, embedding: z.union([z.string(), vector]) })
        .transform((item) => ({ index: item.index, value: item.embedding })),
    )
    .optional(),
  results: z
    .array(
      z
        .object({ index, relevance_score: z.number() })
        .transform((item) => ({ index: item.index, value: item.relevance_score })),
    )
    .optional(),
  usage: usageSchema.nullish(),
});

/** The engine gets the fields that this writes, and the caller those that it reads, and no others. */
export async function sendPooling(
  { client, dialect, entry }: Adapter,
  { pooling, salt, traceParent, timeoutMs }: PoolingCall,
  signal: Signal,
): Promise<FinishEvent> {
  const body = jsonBytes({
    model: entry.upstreamModel,
    ...fieldsOf(pooling),
    cache_salt: dialect.hasSalt ? salt : undefined,
  });
  const text = await client.read(
    { path: `/v1/${pooling.task}`, body, traceParent, timeoutMs },
    signal,
  );
  const reply = replySchema.safeParse(parseJson(text)).data;
  const results = (pooling.task === "rerank" ? reply?.results : reply?.data)?.toSorted(
    (left, right) => left.index - right.index,
  );
  if (
    results?.length !== pooling.inputs.length ||
    results.some((result, at) => result.index !== at)
  ) {
    throw malformed("does not have one result for each input");
  }

  const promptTokens = reply?.usage?.prompt_tokens ?? reply?.usage?.total_tokens ?? undefined;
  const cachedTokens = reply?.usage?.prompt_tokens_details?.cached_tokens ?? undefined;
  const usage =
    promptTokens === undefined ? undefined : { promptTokens, cachedTokens, outputTokens: 0 };
  return { kind: "finish", reason: "stop", usage, results };
}

function fieldsOf(pooling: Pooling): object {
  if (pooling.task === "rerank") return { query: pooling.query, documents: pooling.inputs };
  return {
    input: pooling.inputs,
    encoding_format: pooling.encoding,
    dimensions: pooling.dimensions,
  };
}
