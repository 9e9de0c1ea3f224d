import { z } from "zod";
import { type GatewayError, unsupported } from "../../../../core/errors.ts";
import type { FinishEvent, PooledResult, Usage } from "../../../../core/events.ts";
import type { Pooling } from "../../../../core/request.ts";
import { lengthOfVector, packedVector } from "../../../../core/vectors.ts";
import { malformed } from "../client/engine-errors.ts";
import { ItemReader } from "./item-reader.ts";

const count = z.int().min(0).optional().catch(undefined);

function ifValid<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.object(shape).optional().catch(undefined);
}

const itemSchema = z.object({
  index: z.int().min(0),
  embedding: z.unknown().optional(),
  relevance_score: z.number().optional(),
  // SGLang's name for it, and its count for this one pair.
  score: z.number().optional(),
  meta_info: ifValid({ prompt_tokens: count, cached_tokens: count }),
});

const outlineSchema = ifValid({
  usage: ifValid({
    prompt_tokens: count,
    input_tokens: count,
    total_tokens: count,
    prompt_tokens_details: ifValid({ cached_tokens: count }),
  }),
  // Cohere's.
  meta: ifValid({
    tokens: ifValid({ input_tokens: count }),
    billed_units: ifValid({ input_tokens: count }),
  }),
});

type ItemCounts = z.output<typeof itemSchema>["meta_info"];

/** One reply of vectors or scores, in any server's form, read as it arrives. */
export class PoolingReply {
  readonly #reader = new ItemReader((item) => this.#add(item));
  readonly read = this.#reader.read;
  readonly #pooling: Pooling;
  readonly #results = new Map<number, PooledResult>();
  readonly #itemCounts: ItemCounts[] = [];

  constructor(pooling: Pooling) {
    this.#pooling = pooling;
  }

  finish(): FinishEvent {
    const { outline } = this.#reader;
    if (outline === undefined || this.#results.size !== this.#pooling.inputs.length) {
      throw incomplete();
    }
    const results = [...this.#results.values()].sort((left, right) => left.index - right.index);
    return { kind: "finish", reason: "stop", usage: this.#usageIn(outline), results };
  }

  /** An item that is no result is passed over, since a reply may have other lists. */
  #add(given: unknown): void {
    const item = itemSchema.safeParse(given).data;
    if (item === undefined) return;
    const { index, embedding, relevance_score: relevance, score } = item;
    const { task, inputs } = this.#pooling;
    const value = task === "rerank" ? (relevance ?? score) : packedVector(embedding);
    if (value === undefined) return;
    if (index >= inputs.length || this.#results.has(index)) throw incomplete();
    const dimensions = this.#pooling.task === "embeddings" && this.#pooling.dimensions;
    if (dimensions && lengthOfVector(String(value)) !== dimensions) throw dimensionsIgnored();
    this.#results.set(index, { index, value });
    this.#itemCounts.push(item.meta_info);
  }

  /** No input is empty, so a count of 0 only fills its field. */
  #usageIn(outline: unknown): Usage | undefined {
    const { usage, meta } = outlineSchema.parse(outline) ?? {};
    const promptTokens = [
      usage?.prompt_tokens,
      usage?.input_tokens,
      usage?.total_tokens,
      meta?.tokens?.input_tokens,
      meta?.billed_units?.input_tokens,
      this.#sumOf("prompt_tokens"),
    ].find(Boolean);
    if (promptTokens === undefined) return undefined;
    const cached = usage?.prompt_tokens_details?.cached_tokens ?? this.#sumOf("cached_tokens");
    return { promptTokens, cachedTokens: cached, outputTokens: 0 };
  }

  #sumOf(name: keyof NonNullable<ItemCounts>): number | undefined {
    const counts = this.#itemCounts.map((each) => each?.[name]);
    if (!counts.every((each) => each !== undefined)) return undefined;
    return counts.reduce((sum, each) => sum + each, 0);
  }
}

export function dimensionsIgnored(): GatewayError {
  return unsupported("dimensions", "is not applied by this model's server. Leave it out");
}

function incomplete(): GatewayError {
  return malformed("does not have one result for each input");
}
