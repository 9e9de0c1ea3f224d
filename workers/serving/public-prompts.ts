import type { Lease } from "../../kvcache/lease.ts";
import type { PrefixCache, PublicPrefix } from "../../kvcache/prefix-cache.ts";
import type { Page } from "../onnx/kv-pool.ts";

/** What a gateway registers. */
export interface Opening {
  readonly partition: string;
  /** Equal only for prompts that have the same tokens. */
  readonly source: string;
  readonly ttlMs: number;
}

interface Registration {
  readonly source: string;
  readonly prefix: PublicPrefix;
  readonly lease: Lease<Page>;
  readonly lapsesAtMs: number;
  /** The prompt's whole length. The lease is shorter if the cache had no room for it all. */
  readonly wantedTokens: number;
  /** The room that the cache had left after pinning it. */
  readonly roomBlocks: number;
}

/** The registered prompts. They are never evicted, so a hit says nothing about who else used one. */
export class PublicPrompts {
  readonly #cache: PrefixCache<Page>;
  readonly #registrations = new Map<string, Registration>();

  constructor(cache: PrefixCache<Page>) {
    this.#cache = cache;
  }

  get pinnedBlocks(): number {
    let tokenCount = 0;
    for (const { lease } of this.#registrations.values()) tokenCount += lease.tokenCount;
    return tokenCount / this.#cache.blockTokens;
  }

  /** Grows whenever there is more that a public prompt could take. */
  get #roomBlocks(): number {
    const { freeBlocks, idleBlocks, reservedBlocks } = this.#cache.stats();
    return freeBlocks + idleBlocks - reservedBlocks;
  }

  prefixOf(partition: string): PublicPrefix | undefined {
    return this.#registrations.get(partition)?.prefix;
  }

  /** Whether only part of this prompt fitted last time, and the cache has gained no room since. */
  lacksRoomFor(partition: string): boolean {
    const earlier = this.#registrations.get(partition);
    if (earlier === undefined || earlier.lease.tokenCount === earlier.wantedTokens) return false;
    return this.#roomBlocks <= earlier.roomBlocks;
  }

  /** Extends the time of a prompt that is pinned whole, and gives its length. */
  renew({ partition, source, ttlMs }: Opening, nowMs: number): number | undefined {
    const earlier = this.#registrations.get(partition);
    if (earlier?.source !== source || earlier.lease.tokenCount < earlier.wantedTokens)
      return undefined;
    this.#registrations.set(partition, { ...earlier, lapsesAtMs: nowMs + ttlMs });
    return earlier.wantedTokens;
  }

  /** Pins as much of `tokens` as is cached, in place of any earlier registration. */
  pin({ partition, source, ttlMs }: Opening, tokens: readonly number[], nowMs: number): number {
    const lease = this.#cache.publicPartition(partition).acquire(tokens, nowMs);
    this.#registrations.get(partition)?.lease.release(nowMs);
    const prefix = { partition, tokens: tokens.slice(0, lease.tokenCount) };
    this.#registrations.set(partition, {
      source,
      prefix,
      lease,
      lapsesAtMs: nowMs + ttlMs,
      wantedTokens: tokens.length,
      roomBlocks: this.#roomBlocks,
    });
    return lease.tokenCount;
  }

  dropLapsed(nowMs: number): void {
    for (const [partition, { lease, lapsesAtMs }] of this.#registrations) {
      if (nowMs < lapsesAtMs) continue;
      lease.release(nowMs);
      this.#registrations.delete(partition);
    }
  }
}
