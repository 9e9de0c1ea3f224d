import { type Access, addWorth, type Worth } from "./log-sample.ts";

/** Distances are told apart to 0.3%. */
const BUCKETS_PER_DOUBLING = 256;

/**
 * Mattson's method. A segment is still in an LRU cache if the distinct tokens used since its last
 * use, its stack distance, fit there. So one pass gives the misses at every capacity.
 */
export class StackDistances {
  /** What unlimited caches would hold at their fullest, all together. */
  heldTokens = 0;
  readonly #worthByBucket = new Map<number, { hitTokens: number; savedTokens: number }>();
  readonly #sampleRate: number;
  readonly #idleTtlMs: number;

  constructor(
    accesses: readonly Access[],
    options: { cacheCount: number; sampleRate: number; idleTtlMs: number },
  ) {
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
  missesAt(capacityTokens: number): Worth {
    const lastFitting = bucketOf(Math.min(capacityTokens, Number.MAX_VALUE));
    const misses = { hitTokens: 0, savedTokens: 0 };
    for (const [bucket, worth] of this.#worthByBucket) {
      if (bucket > lastFitting) addWorth(misses, worth);
    }
    return {
      hitTokens: misses.hitTokens / this.#sampleRate,
      savedTokens: misses.savedTokens / this.#sampleRate,
    };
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
      this.#count(distance, access);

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
    this.heldTokens += mostTokens / this.#sampleRate;
  }

  #count(distance: number, { hitTokens, savedTokens }: Worth): void {
    const bucket = bucketOf(distance);
    const sum = this.#worthByBucket.get(bucket);
    if (sum) addWorth(sum, { hitTokens, savedTokens });
    else this.#worthByBucket.set(bucket, { hitTokens, savedTokens });
  }
}

function bucketOf(tokens: number): number {
  return Math.ceil(BUCKETS_PER_DOUBLING * Math.log2(tokens));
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
