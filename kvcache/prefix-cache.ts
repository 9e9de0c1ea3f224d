import { BlockKeys, type Tokens } from "./block-keys.ts";
import { BlockPool, OPERATOR, type Party, type PoolOptions, type PoolStats } from "./block-pool.ts";
import type { DomainId } from "./domain.ts";
import { Lease, type Stretch } from "./lease.ts";
import type { Reserve } from "./ledger.ts";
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

/** Tokens that the operator registered, and the public partition that holds their blocks. */
export interface PublicPrefix {
  readonly partition: string;
  readonly tokens: Tokens;
}

/** One view of the cache. It reaches no private block but its owner's. */
export interface Partition<Payload> {
  /** Finds and pins the longest cached prefix of `tokens`. */
  acquire(tokens: Tokens, nowMs: number): Lease<Payload>;
}

const UNBOUNDED = Number.POSITIVE_INFINITY;

/** A prefix cache keyed on sharing domain plus tokens. Time is passed in and must not go back. */
export class PrefixCache<Payload> {
  readonly blockTokens: number;
  readonly #model: string;
  readonly #pool: BlockPool<Payload>;

  constructor(options: CacheOptions<Payload>) {
    this.blockTokens = options.blockTokens;
    this.#model = options.model;
    this.#pool = new BlockPool(options);
  }

  /**
   * A caller's view. Its chain reads the public partition for as many whole blocks as its tokens
   * equal the registered ones, then continues in its domain. Without an owner it ends there.
   */
  partition(owner: Owner | undefined, shared?: PublicPrefix): Partition<Payload> {
    return {
      acquire: (tokens, nowMs) => {
        const stretches: Stretch[] = [];
        if (shared !== undefined) {
          const endBlock = Math.floor(commonLength(tokens, shared.tokens) / this.blockTokens);
          stretches.push({ keys: this.#publicKeys(shared.partition), endBlock });
        }
        if (owner !== undefined) {
          const keys = new BlockKeys(this.#model, "private", owner.domain);
          stretches.push({ keys, endBlock: UNBOUNDED, party: owner.party, origin: owner.origin });
        }
        return this.#lease(stretches, tokens, nowMs);
      },
    };
  }

  /** The operator's view, and the only way to add public blocks. They displace unreserved ones. */
  publicPartition(partition: string): Partition<Payload> {
    const stretch = { keys: this.#publicKeys(partition), endBlock: UNBOUNDED, party: OPERATOR };
    return { acquire: (tokens, nowMs) => this.#lease([stretch], tokens, nowMs) };
  }

  /** Drops the blocks that have been idle too long. Lookups do the same first. */
  expire(nowMs: number): void {
    this.#pool.expire(nowMs);
  }

  /** Frees the blocks of domains that began before `revision` and have one of `tags`. */
  purge(tags: readonly string[], revision: number): number {
    return this.#pool.purge(tags, revision);
  }

  /** Replaces all reserves, and frees the room for them. Throws a RangeError if they cannot be kept. */
  setReserves(reserves: readonly Reserve[]): void {
    this.#pool.setReserves(reserves);
  }

  stats(): PoolStats {
    return this.#pool.stats();
  }

  #publicKeys(partition: string): BlockKeys {
    return new BlockKeys(this.#model, "public", partition);
  }

  #lease(stretches: readonly Stretch[], tokens: Tokens, nowMs: number): Lease<Payload> {
    const lease = new Lease(this.#pool, this.blockTokens, stretches);
    lease.extend(tokens, nowMs);
    return lease;
  }
}

export function commonLength(left: ArrayLike<unknown>, right: ArrayLike<unknown>): number {
  const limit = Math.min(left.length, right.length);
  let length = 0;
  while (length < limit && left[length] === right[length]) length++;
  return length;
}
