import { totalmem } from "node:os";
import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import type { Architecture } from "../model/architecture.ts";

export type KvShape = Pick<Architecture, "layers" | "kvHeads" | "headSize">;

/** The number of the part of the pool that holds one block's K and V. It is the cache's payload. */
export type Page = number;

/** The pool's first row stays zero. Attention reads it for every position that has no K and V yet. */
export const ZERO_ROW = 0;

/** The most that Node 20 lets a buffer grow to. */
const MAX_BUFFER_BYTES = 2 ** 32;

export function kvBytesPerToken({ layers, kvHeads, headSize }: KvShape): number {
  return 2 * layers * kvHeads * headSize * Float32Array.BYTES_PER_ELEMENT;
}

/** The row of the pool that holds `position` of a sequence. */
export function rowOf(pages: readonly Page[], position: number): number {
  const page = pages[Math.floor(position / BLOCK_TOKENS)];
  if (page === undefined) throw new Error(`position ${position} has no page`);
  return 1 + page * BLOCK_TOKENS + (position % BLOCK_TOKENS);
}

/**
 * K and V of cached blocks and running requests alike: for each layer, two tensors laid out as
 * [row][head][channel]. They grow in place, so that no step ever waits for a copy of the cache.
 */
export class KvPool {
  /** Layer 0's K, its V, layer 1's K… Each view follows its buffer's length. */
  readonly tensors: readonly Float32Array<ArrayBuffer>[];
  readonly #rowLength: number;

  constructor({ layers, kvHeads, headSize }: KvShape) {
    this.#rowLength = kvHeads * headSize;
    // This reserves addresses, not memory.
    const maxByteLength = Math.min(Math.floor(totalmem() / layers), MAX_BUFFER_BYTES);
    const rowBytes = this.#rowLength * Float32Array.BYTES_PER_ELEMENT;
    this.tensors = Array.from(
      { length: 2 * layers },
      () => new Float32Array(new ArrayBuffer(rowBytes, { maxByteLength })),
    );
  }

  /** Makes sure that `page` exists. */
  reach(page: Page): void {
    const length = (rowOf([page], 0) + BLOCK_TOKENS) * this.#rowLength;
    for (const tensor of this.tensors) {
      const oldLength = tensor.length;
      if (oldLength >= length) return;
      tensor.buffer.resize(length * Float32Array.BYTES_PER_ELEMENT);
      // Memory that was never written reads faster, which would mislead the lanes' calibration.
      tensor.fill(0, oldLength);
    }
  }

  /** `values` holds one row after another. */
  write(tensorIndex: number, rows: readonly number[], values: Float32Array): void {
    const length = this.#rowLength;
    for (const [index, row] of rows.entries()) {
      const added = values.subarray(index * length, (index + 1) * length);
      this.tensors[tensorIndex]?.set(added, row * length);
    }
  }
}
