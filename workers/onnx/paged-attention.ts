import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import type { Architecture } from "../model/architecture.ts";
import { GraphWriter } from "./graph-writer.ts";
import { type Page, rowOf, ZERO_ROW } from "./kv-pool.ts";

/** One sequence's part of a step. */
export interface Chunk {
  readonly tokens: readonly number[];
  /** How many positions the sequence has before these. */
  readonly position: number;
  /** Enough for all its positions, these too. */
  readonly pages: readonly Page[];
}

/** Each is [1][head][token][channel], with the step's chunks one after another. */
export interface Heads {
  readonly queries: string;
  readonly keys: string;
  readonly values: string;
}

/** What the loop is told of each chunk, and how many numbers each takes. */
const CHUNK_FIELDS = {
  tokensStart: 1,
  tokensEnd: 1,
  contextStart: 1,
  contextEnd: 1,
  position: 1,
  maskStart: 2,
  maskEnd: 2,
  queryShape: 4,
} as const;

type ChunkField = keyof typeof CHUNK_FIELDS;
const FIELD_NAMES = Object.keys(CHUNK_FIELDS) as ChunkField[];

const CONTEXT_INDEXES = "context_indexes";
const MASK = "mask";
const TOKEN_AXIS = 2;

export interface Input {
  readonly data: Int32Array | BigInt64Array | Float32Array;
  readonly dims: readonly number[];
}

export function declareAttentionInputs(graph: GraphWriter, { kvHeads }: Architecture): void {
  graph.input(CONTEXT_INDEXES, "I32", [1, kvHeads, "contexts"]);
  graph.input(MASK, "F32", ["mask_rows", "longest_context"]);
  for (const name of FIELD_NAMES) graph.input(name, "I64", ["chunks", CHUNK_FIELDS[name]]);
}

/**
 * Attends for one chunk at a time, which reads only its own sequence's rows of the pool. No shape
 * inside the loop depends on another chunk, so neither does any rounding.
 */
export function addAttention(
  graph: GraphWriter,
  model: Architecture,
  { queries, keys, values }: Heads,
  [keyPool, valuePool]: readonly [string, string],
): string {
  const body = new GraphWriter(graph.newName());
  // A chunk's results take the place of its queries.
  const state = body.input(body.newName(), "F32", [1, model.heads, "tokens", model.headSize]);
  const chunk = Object.fromEntries(
    FIELD_NAMES.map((name) => [name, body.input(body.newName(), "I64", [CHUNK_FIELDS[name]])]),
  ) as Record<ChunkField, string>;

  const axis = body.integers(TOKEN_AXIS);
  const own = (heads: string): string =>
    body.apply("Slice", [heads, chunk.tokensStart, chunk.tokensEnd, axis]);
  const indexes = body.apply("Slice", [
    CONTEXT_INDEXES,
    chunk.contextStart,
    chunk.contextEnd,
    axis,
  ]);
  const context = (pool: string, added: string): string =>
    body.apply("TensorScatter", [
      body.apply("Gather", [pool, indexes]),
      own(added),
      chunk.position,
    ]);

  const attended = body.apply("Attention", [
    body.apply("Reshape", [own(state), chunk.queryShape]),
    context(keyPool, keys),
    context(valuePool, values),
    body.apply("Slice", [MASK, chunk.maskStart, chunk.maskEnd]),
  ]);
  const results = body.reshape(attended, [1, model.heads, -1, model.headSize]);
  body.output(body.newName(), body.apply("TensorScatter", [state, results, chunk.tokensStart]));

  const integers = { num_scan_inputs: FIELD_NAMES.length };
  return graph.apply("Scan", [queries, ...FIELD_NAMES], { body, integers });
}

/** The values of the inputs that `declareAttentionInputs` named. */
export function attentionInputs(
  model: Architecture,
  chunks: readonly Chunk[],
): Record<string, Input> {
  const layouts = layOut(model, chunks);
  const inputs: Record<string, Input> = {
    [CONTEXT_INDEXES]: contextIndexes(model, layouts),
    [MASK]: causalMask(layouts),
  };
  for (const name of FIELD_NAMES) {
    const numbers = layouts.flatMap(({ fields }) => fields[name]);
    const dims = [chunks.length, CHUNK_FIELDS[name]];
    inputs[name] = { data: BigInt64Array.from(numbers, BigInt), dims };
  }
  return inputs;
}

interface Layout extends Chunk {
  /** Whole blocks, so that sums run in the same order however a prompt is cut into chunks. */
  readonly contextLength: number;
  readonly queryRows: number;
  readonly fields: Record<ChunkField, number | number[]>;
}

function layOut({ heads, kvHeads, headSize }: Architecture, chunks: readonly Chunk[]): Layout[] {
  let [tokensEnd, contextEnd, maskEnd] = [0, 0, 0];
  return chunks.map((chunk) => {
    const { tokens, position } = chunk;
    const contextLength = Math.ceil((position + tokens.length) / BLOCK_TOKENS) * BLOCK_TOKENS;
    // A lone token's heads that share K and V go as rows of one head. That reads K and V once, and
    // avoids the kernel for a single row, which rounds otherwise than a prompt's does.
    const queryHeads = tokens.length === 1 ? kvHeads : heads;
    const queryRows = (tokens.length * heads) / queryHeads;
    tokensEnd += tokens.length;
    contextEnd += contextLength;
    maskEnd += queryRows;
    const fields = {
      tokensStart: tokensEnd - tokens.length,
      tokensEnd,
      contextStart: contextEnd - contextLength,
      contextEnd,
      position,
      maskStart: [maskEnd - queryRows, 0],
      maskEnd: [maskEnd, contextLength],
      queryShape: [1, queryHeads, queryRows, headSize],
    };
    return { ...chunk, contextLength, queryRows, fields };
  });
}

/** For each head, where every chunk's earlier positions lie. What a page held before is never read. */
function contextIndexes({ kvHeads }: Architecture, layouts: readonly Layout[]): Input {
  const totalLength = layouts.reduce((sum, { contextLength }) => sum + contextLength, 0);
  const data = new Int32Array(kvHeads * totalLength);
  let offset = 0;
  for (const { pages, position, contextLength } of layouts) {
    for (let index = 0; index < contextLength; index++) {
      const row = index < position ? rowOf(pages, index) : ZERO_ROW;
      for (let head = 0; head < kvHeads; head++) {
        data[head * totalLength + offset + index] = row * kvHeads + head;
      }
    }
    offset += contextLength;
  }
  return { data, dims: [1, kvHeads, totalLength] };
}

function causalMask(layouts: readonly Layout[]): Input {
  const width = Math.max(...layouts.map(({ contextLength }) => contextLength));
  const visibleCounts = layouts.flatMap(({ tokens, position, queryRows }) =>
    Array.from({ length: queryRows }, (_, row) => position + Math.min(row + 1, tokens.length)),
  );
  const data = new Float32Array(visibleCounts.length * width);
  for (const [row, visibleCount] of visibleCounts.entries()) {
    data.fill(Number.NEGATIVE_INFINITY, row * width + visibleCount, (row + 1) * width);
  }
  return { data, dims: [visibleCounts.length, width] };
}
