import { z } from "zod";
import type { GenerationEvent, PooledResult } from "../core/events.ts";
import type { AskedPooling } from "../core/pooling.ts";
import type { JsonObject, Pooling } from "../core/request.ts";
import { numbersOf } from "../core/vectors.ts";
import type { ParsedRequest } from "./api.ts";
import { nameFields, namesIn } from "./caller-names.ts";
import { commonFields } from "./common-fields.ts";
import { isTokenIds, listOf, optional, parseFields } from "./fields.ts";
import { freshId } from "./ids.ts";
import type { BodyRenderer } from "./json-pieces.ts";
import { optionsIn } from "./pooling-options.ts";
import { askedPriority } from "./service-tier.ts";

/** OpenAI's limit. */
const MAX_INPUTS = 2048;

const text = z.string().min(1, "expected some text");
const tokenIds = z.custom<number[]>(isTokenIds);
const callerFields = commonFields
  .pick({ model: true, kvfence: true, service_tier: true })
  .extend(nameFields.shape);

function someOf<Schema extends z.ZodType>(item: Schema): z.ZodType<z.output<Schema>[]> {
  return listOf(item, MAX_INPUTS).refine((list) => list.length > 0, "expected at least one");
}

const embeddingsSchema = callerFields.extend({
  input: z.preprocess(
    (input) => (typeof input === "string" || isTokenIds(input) ? [input] : input),
    someOf(z.union([text, tokenIds], "expected some text, or token ids")),
  ),
  encoding_format: optional(z.enum(["float", "base64"])),
  dimensions: optional(z.int().min(1)),
});

const rerankSchema = callerFields.extend({
  query: text,
  documents: someOf(
    z.union(
      [text, z.object({ text }).transform((document) => document.text)],
      "expected some text",
    ),
  ),
  top_n: optional(z.int().min(0)),
  return_documents: optional(z.boolean()),
  rank_fields: optional(listOf(z.literal("text", "only a document's text can be ranked"))),
});

/** `POST /v1/embeddings`. */
export function parseEmbeddings(body: JsonObject): ParsedRequest {
  const fields = parseFields(embeddingsSchema, body);
  const { model, input: inputs, encoding_format: encoding = "float", dimensions } = fields;
  const pooling = { task: "embeddings", inputs, encoding, dimensions } as const;
  // Numbers take four times the room, so each vector becomes them only as it is written.
  const written = (vector: string): unknown =>
    encoding === "base64" ? vector : { toJSON: () => numbersOf(vector) };
  return parsed(fields, optionsIn(body, embeddingsSchema), pooling, (results, usage) => ({
    object: "list",
    model,
    data: results.map(({ index, value }) => ({
      object: "embedding",
      index,
      embedding: written(String(value)),
    })),
    usage,
  }));
}

/** `POST /v1/rerank` and `/v2/rerank`, as Jina and Cohere have them. */
export function parseRerank(body: JsonObject): ParsedRequest {
  const fields = parseFields(rerankSchema, body);
  const {
    model,
    query,
    documents,
    top_n: count,
    return_documents: returnsDocuments = true,
  } = fields;
  const pooling = { task: "rerank", query, inputs: documents } as const;
  const options = optionsIn(withoutIdleLimit(body, documents), rerankSchema);
  return parsed(fields, options, pooling, (results, usage) => ({
    id: freshId("rerank-"),
    model,
    results: results
      .toSorted((left, right) => Number(right.value) - Number(left.value))
      .slice(0, count || undefined)
      .map(({ index, value }) => ({
        index,
        relevance_score: value,
        document: returnsDocuments ? { text: documents[index] } : undefined,
      })),
    usage,
    // Cohere's clients read the count here.
    meta: { tokens: usage && { input_tokens: usage.prompt_tokens } },
  }));
}

/**
 * LangChain always sends a limit of 4,000 tokens, which only vLLM takes, and only within its model's
 * context. A token has at least one byte, so a document with fewer bytes than that is not cut.
 */
function withoutIdleLimit(body: JsonObject, documents: readonly string[]): JsonObject {
  const { max_tokens_per_doc: limit, ...rest } = body;
  const isIdle =
    typeof limit === "number" && documents.every((each) => Buffer.byteLength(each) < limit);
  return isIdle ? rest : body;
}

function parsed(
  fields: z.output<typeof callerFields>,
  { options, dropped }: ReturnType<typeof optionsIn>,
  asked: Pooling,
  bodyOf: (results: readonly PooledResult[], usage?: { prompt_tokens?: number }) => object,
): ParsedRequest {
  const pooling: AskedPooling = { ...asked, options };
  const body = ([finish]: readonly GenerationEvent[]): object => {
    if (finish?.kind !== "finish") throw new Error("a pooled reply is one finish event");
    const tokenCount = finish.usage?.promptTokens;
    const usage = { prompt_tokens: tokenCount, total_tokens: tokenCount };
    return bodyOf(finish.results ?? [], finish.usage && usage);
  };
  const renderer: BodyRenderer = {
    body,
    whole: (events) => JSON.stringify(body(events)),
    frames: () => "",
    errorFrame: () => "",
  };
  return {
    request: {
      model: fields.model,
      // For all that needs only the prompt's length or its start.
      input: { kind: "text", text: pooling.inputs.join("\n") },
      pooling,
      sampling: {},
      stop: [],
      maxOutputTokens: 1,
      narrowing: namesIn(fields),
      priority: askedPriority(fields),
      extraFields: {},
    },
    dropped,
    isStreamed: false,
    renderer,
  };
}
