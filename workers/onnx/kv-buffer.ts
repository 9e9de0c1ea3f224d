import type { Architecture } from "../model/architecture.ts";

export type KvShape = Pick<Architecture, "layers" | "kvHeads" | "headSize">;

export function kvFloatsPerToken({ layers, kvHeads, headSize }: KvShape): number {
  return 2 * layers * kvHeads * headSize;
}

/** K and V for a run of positions, laid out as [layer × 2][head][position][channel]. */
export class KvBuffer {
  readonly shape: KvShape;
  readonly capacityTokens: number;
  readonly values: Float32Array;

  /** `values` may be longer than needed, and need not be zeroed: unwritten positions are not read. */
  constructor(shape: KvShape, capacityTokens: number, values?: Float32Array) {
    this.shape = shape;
    this.capacityTokens = capacityTokens;
    this.values = values ?? new Float32Array(capacityTokens * kvFloatsPerToken(shape));
  }

  /** One layer's K or V, sharing this buffer's memory. */
  tensor(index: number): Float32Array {
    const length = this.shape.kvHeads * this.capacityTokens * this.shape.headSize;
    return this.values.subarray(index * length, (index + 1) * length);
  }

  /** Writes one tensor's new positions, given as [head][position][channel]. */
  write(index: number, position: number, added: Float32Array): void {
    const { kvHeads, headSize } = this.shape;
    const headLength = added.length / kvHeads;
    for (let head = 0; head < kvHeads; head++) {
      const offset = ((index * kvHeads + head) * this.capacityTokens + position) * headSize;
      this.values.set(added.subarray(head * headLength, (head + 1) * headLength), offset);
    }
  }

  copyFrom(source: KvBuffer, sourcePosition: number, position: number, tokenCount: number): void {
    const { layers, kvHeads, headSize } = this.shape;
    for (let row = 0; row < 2 * layers * kvHeads; row++) {
      const start = (row * source.capacityTokens + sourcePosition) * headSize;
      const values = source.values.subarray(start, start + tokenCount * headSize);
      this.values.set(values, (row * this.capacityTokens + position) * headSize);
    }
  }
}
