import { type BlockKeys, type Digest, nextDigest, type Tokens } from "./block-keys.ts";
import type { Block, BlockPool, Party } from "./block-pool.ts";
import type { Origin } from "./purge.ts";

/** The blocks that one lease can reach. */
export interface Reach<Payload> {
  /** Registered blocks come first, and are only ever read. */
  findRegistered(digest: Digest): Block<Payload> | undefined;
  /** Where its own blocks lie, and who pays for new ones. */
  readonly domain?: { readonly keys: BlockKeys; readonly party: Party; readonly origin?: Origin };
}

/** Pins the cached blocks of one token sequence, from its start, until it is released. */
export class Lease<Payload> {
  readonly #pool: BlockPool<Payload>;
  readonly #blockTokens: number;
  readonly #reach: Reach<Payload>;
  readonly #blocks: Block<Payload>[] = [];
  #lastDigest: Digest | undefined;
  #isReleased = false;

  constructor(pool: BlockPool<Payload>, blockTokens: number, reach: Reach<Payload>) {
    this.#pool = pool;
    this.#blockTokens = blockTokens;
    this.#reach = reach;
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
      const blockTokens = tokens.slice(this.tokenCount, this.tokenCount + this.#blockTokens);
      const digest = nextDigest(this.#lastDigest, blockTokens);
      const block = this.#pin(digest, makePayload);
      if (block === undefined) return;
      this.#lastDigest = digest;
      this.#blocks.push(block);
    }
  }

  /** Releasing twice is harmless. */
  release(nowMs: number): void {
    this.#isReleased = true;
    // Tail first: a later block is useless once its parent is evicted.
    for (const block of this.#blocks.splice(0).reverse()) this.#pool.unpin(block, nowMs);
  }

  #pin(digest: Digest, makePayload?: (blockIndex: number) => Payload): Block<Payload> | undefined {
    const { findRegistered, domain } = this.#reach;
    const registered = findRegistered(digest);
    if (registered !== undefined) return this.#pool.pin(registered.key);
    if (domain === undefined) return undefined;

    const key = domain.keys.of(digest);
    const cached = this.#pool.pin(key);
    if (cached !== undefined || !makePayload) return cached;
    return this.#pool.add(key, domain.party, () => makePayload(this.#blocks.length), domain.origin);
  }
}
