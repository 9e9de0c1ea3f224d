import { KvBuffer, type KvShape, kvFloatsPerToken } from "./kv-buffer.ts";

/** Attention's cost grows with a buffer's capacity, so buffers grow in small steps. */
const GROWTH_TOKENS = 256;

/** Hands out running requests' KV buffers, reusing memory: fresh pages cost more than the copy. */
export class WorkingMemory {
  readonly #shape: KvShape;
  readonly #maxSpares: number;
  /** Shortest first. */
  #spares: Float32Array[] = [];

  constructor(shape: KvShape, maxSpares: number) {
    this.#shape = shape;
    this.#maxSpares = maxSpares;
  }

  /** A buffer with room for more than `tokenCount` positions. */
  take(tokenCount: number): KvBuffer {
    const capacityTokens = (Math.floor(tokenCount / GROWTH_TOKENS) + 1) * GROWTH_TOKENS;
    const length = capacityTokens * kvFloatsPerToken(this.#shape);
    const spare = this.#spares.find((values) => values.length >= length);
    this.#spares = this.#spares.filter((values) => values !== spare);
    return new KvBuffer(this.#shape, capacityTokens, spare);
  }

  giveBack(buffer: KvBuffer): void {
    this.#spares = [...this.#spares, buffer.values]
      .sort((left, right) => left.length - right.length)
      .slice(-this.#maxSpares);
  }
}
