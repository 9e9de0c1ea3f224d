import type { BlockKeys, Tokens } from "./block-keys.ts";
import type { Block, BlockPool, Party } from "./block-pool.ts";
import type { Origin } from "./purge.ts";

/** A run of a chain's blocks that lie in one partition. */
export interface Stretch {
  readonly keys: BlockKeys;
  /** The index of the first block after the run. */
  readonly endBlock: number;
  /** Who pays for new blocks. Without a party the run is read-only. */
  readonly party?: Party;
  readonly origin?: Origin;
}

/** Pins the cached blocks of one token sequence, from its start, until it is released. */
export class Lease<Payload> {
  readonly #pool: BlockPool<Payload>;
  readonly #blockTokens: number;
  readonly #stretches: readonly Stretch[];
  readonly #blocks: Block<Payload>[] = [];
  #isReleased = false;

  constructor(pool: BlockPool<Payload>, blockTokens: number, stretches: readonly Stretch[]) {
    this.#pool = pool;
    this.#blockTokens = blockTokens;
    this.#stretches = stretches;
  }

  /** How many leading tokens the pinned blocks cover. */
  get tokenCount(): number {
    return this.#blocks.length * this.#blockTokens;
  }

  /** The pinned blocks' payloads in order, valid until the lease is released. */
  get payloads(): Payload[] {
    return this.#blocks.map((block) => block.payload);
  }

  /**
   * Pins further whole blocks of `tokens`, which must continue the tokens given before. A block
   * that is not cached yet is added with `makePayload`, if one is given and the party has room.
   */
  extend(tokens: Tokens, nowMs: number, makePayload?: (blockIndex: number) => Payload): void {
    if (this.#isReleased) throw new Error("a released lease cannot be extended");
    this.#pool.expire(nowMs);
    while (this.tokenCount + this.#blockTokens <= tokens.length) {
      const block = this.#nextBlock(tokens, makePayload);
      if (block === undefined) return;
      this.#blocks.push(block);
    }
  }

  /** Releasing twice is harmless. */
  release(nowMs: number): void {
    this.#isReleased = true;
    // Tail first: a later block is useless once its parent is evicted.
    for (const block of this.#blocks.splice(0).reverse()) this.#pool.unpin(block, nowMs);
  }

  #nextBlock(
    tokens: Tokens,
    makePayload?: (blockIndex: number) => Payload,
  ): Block<Payload> | undefined {
    const index = this.#blocks.length;
    const stretch = this.#stretches.find(({ endBlock }) => index < endBlock);
    if (stretch === undefined) return undefined;

    const blockTokens = tokens.slice(this.tokenCount, this.tokenCount + this.#blockTokens);
    const key = stretch.keys.next(this.#blocks.at(-1)?.key, blockTokens);
    const cached = this.#pool.pin(key);
    if (cached !== undefined || !stretch.party || !makePayload) return cached;
    return this.#pool.add(key, stretch.party, () => makePayload(index), stretch.origin);
  }
}
