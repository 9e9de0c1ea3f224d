import { Footprint, roundedPause } from "./footprint.ts";
import { type Access, addWorth, type Worth } from "./log-sample.ts";
import type { Caches } from "./traffic.ts";

/** Distances are told apart to 0.3%. */
const BUCKETS_PER_DOUBLING = 256;

export interface PassOptions {
  readonly cacheCount: number;
  readonly sampleRate: number;
  readonly idleTtlMs: number;
  readonly durationMs: number;
}

/** Uses that hit in the same caches, at any rate. */
interface Reuses {
  readonly distance: number;
  hitTokens: number;
  savedTokens: number;
}

/** The uses of common openings, or of all else. */
class Kind {
  readonly reusesByPause = new Map<number, Map<number, Reuses>>();
  readonly footprint: Footprint;

  constructor(durationMs: number) {
    this.footprint = new Footprint(durationMs);
  }

  count(distance: number, pauseMs: number, { hitTokens, savedTokens }: Worth): void {
    const byBucket = this.reusesByPause.get(pauseMs) ?? new Map<number, Reuses>();
    this.reusesByPause.set(pauseMs, byBucket);
    const bucket = Math.ceil(BUCKETS_PER_DOUBLING * Math.log2(distance));
    const sum = byBucket.get(bucket);
    if (sum) addWorth(sum, { hitTokens, savedTokens });
    else byBucket.set(bucket, { distance, hitTokens, savedTokens });
  }
}

/**
 * Mattson's method. A segment is still in an LRU cache if the distinct tokens used since its last
 * use, its stack distance, fit there. So one pass gives the misses at every capacity.
 */
export class StackDistances {
  /** What unlimited caches would hold at their fullest, all together. */
  #heldTokens = 0;
  readonly #common: Kind;
  readonly #own: Kind;
  readonly #cacheCount: number;
  readonly #sampleRate: number;
  readonly #idleTtlMs: number;

  constructor(accesses: readonly Access[], options: PassOptions) {
    this.#common = new Kind(options.durationMs);
    this.#own = new Kind(options.durationMs);
    this.#cacheCount = options.cacheCount;
    this.#sampleRate = options.sampleRate;
    this.#idleTtlMs = options.idleTtlMs;
    const byCache = new Map<number, Access[]>();
    for (const access of accesses) {
      const cache = (access.arrival.conversation >>> 0) % options.cacheCount;
      const ofCache = byCache.get(cache);
      if (ofCache) ofCache.push(access);
      else byCache.set(cache, [access]);
    }
    for (const ofCache of byCache.values()) this.#follow(ofCache);
  }

  /**
   * A sample estimates misses well and hits badly, since one popular prefix may or may not be in
   * it. So callers subtract these from an exact total.
   */
  missesAt({ capacityTokens, crowding = 1 }: Caches, kind: "common" | "own"): Worth {
    const room = Math.min(capacityTokens, Number.MAX_VALUE);
    // A common opening is used as much more often as the traffic grows, so it keeps its distance.
    const [{ reusesByPause }, load] = kind === "own" ? [this.#own, crowding] : [this.#common, 1];
    const misses = { hitTokens: 0, savedTokens: 0 };
    for (const [pauseMs, byBucket] of reusesByPause) {
      const addedTokens = this.#addedIn(pauseMs, load);
      for (const reuses of byBucket.values()) {
        if (crowded(reuses.distance, addedTokens, load) > room) addWorth(misses, reuses);
      }
    }
    return {
      hitTokens: misses.hitTokens / this.#sampleRate,
      savedTokens: misses.savedTokens / this.#sampleRate,
    };
  }

  /** What one unlimited cache would hold at its fullest, in all and apart from common openings. */
  heldTokensAt(crowding = 1): { all: number; own: number } {
    const addedTokens = this.#addedIn(this.#idleTtlMs, crowding);
    const all = crowded(this.#heldTokens / this.#cacheCount, addedTokens, crowding);
    const common = this.#common.footprint.tokensIn(this.#idleTtlMs) / this.#cacheCount;
    return { all, own: Math.max(0, all - common) };
  }

  /** What the users who are not in the log bring to one cache in so long a time. */
  #addedIn(stretchMs: number, crowding: number): number {
    if (crowding === 1) return 0;
    const [own, common] = [this.#own.footprint, this.#common.footprint];
    const unseen = common.tokensIn(Number.POSITIVE_INFINITY) - common.tokensIn(stretchMs);
    const openings = Math.min(unseen, (crowding - 1) * common.tokensIn(stretchMs));
    return ((crowding - 1) * own.tokensIn(stretchMs) + Math.max(0, openings)) / this.#cacheCount;
  }

  #follow(accesses: readonly Access[]): void {
    // Each segment's tokens stand at the position of its latest use.
    const stack = new SuffixSums(accesses.length);
    const lastUses = new Map<number, number>();
    let stored = 0;
    let firstUnexpired = 0;
    let mostTokens = 0;
    for (const [position, access] of accesses.entries()) {
      const expiredBeforeMs = access.arrival.atMs - this.#idleTtlMs;
      const lastUse = lastUses.get(access.key) ?? -1;
      const last = accesses[lastUse];
      const isKept = last && (access.isPublic || last.arrival.atMs >= expiredBeforeMs);
      const distance = isKept
        ? stack.from(lastUse + 1) / this.#sampleRate + access.tokens
        : Number.POSITIVE_INFINITY;
      const kind = access.isCommon ? this.#common : this.#own;
      const pauseMs = roundedPause(
        access.arrival.atMs - (last?.arrival.atMs ?? Number.NEGATIVE_INFINITY),
      );
      kind.count(distance, pauseMs, access);
      kind.footprint.add(access.tokens / this.#sampleRate, pauseMs);

      // An engine looks up the whole prompt before it stores any of it.
      if (accesses[position + 1]?.arrival === access.arrival) continue;
      for (const { key, tokens } of accesses.slice(stored, position + 1)) {
        const earlier = lastUses.get(key);
        if (earlier !== undefined) stack.add(earlier, -(accesses[earlier]?.tokens ?? 0));
        stack.add(stored, tokens);
        lastUses.set(key, stored++);
      }
      while ((accesses[firstUnexpired] ?? access).arrival.atMs < expiredBeforeMs) firstUnexpired++;
      mostTokens = Math.max(mostTokens, stack.from(firstUnexpired));
    }
    this.#heldTokens += mostTokens / this.#sampleRate;
  }
}

/** Fewer users take away no more than their share. */
function crowded(tokens: number, addedTokens: number, crowding: number): number {
  return Math.max(tokens + addedTokens, Math.min(1, crowding) * tokens);
}

/** A Fenwick tree, counted from the end. */
class SuffixSums {
  readonly #tree: Float64Array;

  constructor(length: number) {
    this.#tree = new Float64Array(length + 1);
  }

  add(position: number, amount: number): void {
    for (let node = position + 1; node > 0; node -= node & -node) {
      this.#tree[node] = (this.#tree[node] ?? 0) + amount;
    }
  }

  from(position: number): number {
    let sum = 0;
    for (let node = position + 1; node < this.#tree.length; node += node & -node) {
      sum += this.#tree[node] ?? 0;
    }
    return sum;
  }
}
