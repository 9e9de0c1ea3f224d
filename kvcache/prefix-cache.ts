import { BlockKeys, type Tokens } from "./block-keys.ts";
import { BlockPool, type Party, type PoolOptions, type PoolStats } from "./block-pool.ts";
import type { DomainId } from "./domain.ts";
import { Lease, type Reach } from "./lease.ts";
import type { Reserve } from "./ledger.ts";
import { type Opening, Openings } from "./openings.ts";
import type { Origin } from "./purge.ts";

export interface CacheOptions<Payload> extends PoolOptions<Payload> {
  readonly model: string;
  readonly blockTokens: number;
}

export interface Owner {
  readonly domain: DomainId;
  readonly party: Party;
  readonly origin?: Origin;
}

/** One view of the cache. It reaches no private block but its owner's. */
export interface Partition<Payload> {
  /** Finds and pins the longest cached prefix of `tokens`. */
  acquire(tokens: Tokens, nowMs: number): Lease<Payload>;
}

/** A prefix cache keyed on sharing domain plus tokens. Time is passed in and must not go back. */
export class PrefixCache<Payload> {
  readonly blockTokens: number;
  readonly openings: Openings<Payload>;
  readonly #model: string;
  readonly #pool: BlockPool<Payload>;

  constructor(options: CacheOptions<Payload>) {
    this.blockTokens = options.blockTokens;
    this.#model = options.model;
    this.#pool = new BlockPool(options);
    this.openings = new Openings(this.#pool, options.blockTokens);
  }

  /**
   * A caller's view. It reads as many whole blocks as equal an opening of one of its audiences, then
   * continues in its domain. Without an owner it ends there.
   */
  partition(owner: Owner | undefined, audiences: readonly string[] = []): Partition<Payload> {
    return this.#view({
      findRegistered: (digest) => this.openings.find(audiences, digest),
      domain: owner && { ...owner, keys: new BlockKeys(this.#model, owner.domain) },
    });
  }

  /** The view of an opening's warm-up, which reads the blocks that it need not pay for and adds none. */
  warmupPartition(opening: Opening): Partition<Payload> {
    return this.#view({
      findRegistered: (digest) => this.openings.reusable(opening, digest)?.block,
    });
  }

  /** Drops the blocks that have been idle too long. Lookups do the same first. */
  expire(nowMs: number): void {
    this.#pool.expire(nowMs);
  }

  /** Frees the blocks of domains and openings that began before `revision` and have one of `tags`. */
  purge(tags: readonly string[], revision: number): number {
    const blockCount = this.#pool.purge(tags, revision);
    this.openings.unpinPurged();
    return blockCount;
  }

  /** Replaces all reserves, and frees the room for them. Throws a RangeError if they cannot be kept. */
  setReserves(reserves: readonly Reserve[]): void {
    this.#pool.setReserves(reserves);
    this.openings.unpinWhere((block) => this.#pool.isOwed(block));
  }

  stats(): PoolStats {
    return this.#pool.stats();
  }

  #view(reach: Reach<Payload>): Partition<Payload> {
    return {
      acquire: (tokens, nowMs) => {
        const lease = new Lease(this.#pool, this.blockTokens, reach);
        lease.extend(tokens, nowMs);
        return lease;
      },
    };
  }
}

export function commonLength(left: ArrayLike<unknown>, right: ArrayLike<unknown>): number {
  const limit = Math.min(left.length, right.length);
  let length = 0;
  while (length < limit && left[length] === right[length]) length++;
  return length;
}
