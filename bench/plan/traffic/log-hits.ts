import type { Access, Totals, Worth } from "./log-sample.ts";
import { StackDistances } from "./stack-distances.ts";
import { type Caches, DEFAULT_IDLE_TTL_SECONDS, type Hits } from "./traffic.ts";

/** The hits of some of a log's requests under one design, on any caches. */
export class LogHits {
  readonly #accesses: readonly Access[];
  readonly #totals: Totals;
  readonly #sampleRate: number;
  readonly #idleTtlSeconds: number | undefined;
  /** A search for a fleet asks about a few dozen counts of caches, each several times. */
  readonly #passes = new Map<string, StackDistances>();

  constructor(
    accesses: readonly Access[],
    totals: Totals,
    options: { sampleRate: number; idleTtlSeconds?: number },
  ) {
    this.#accesses = accesses;
    this.#totals = totals;
    this.#sampleRate = options.sampleRate;
    this.#idleTtlSeconds = options.idleTtlSeconds;
  }

  inLru({ count, capacityTokens }: Caches): Hits {
    const distances = this.#pass(count, this.#idleTtlSeconds ?? Number.POSITIVE_INFINITY);
    return this.#hitsOf(
      this.#allBut(distances.missesAt(capacityTokens)),
      Math.min(distances.heldTokens, count * capacityTokens),
    );
  }

  /** Public prompts stay. The rest hits in the proportion that found room, at the fullest time. */
  inKeptShare({ count, capacityTokens }: Caches): Hits {
    const distances = this.#pass(count, this.#idleTtlSeconds ?? DEFAULT_IDLE_TTL_SECONDS);
    const unlimited = this.#allBut(distances.missesAt(Number.POSITIVE_INFINITY));
    const fitting = this.#allBut(distances.missesAt(capacityTokens));
    const heldTokens = Math.min(distances.heldTokens, count * capacityTokens);
    const admitted = heldTokens / (distances.heldTokens || 1);
    const worthOf = (measure: keyof Worth): number => {
      const certain = Math.min(this.#totals.public[measure], fitting[measure]);
      return Math.min(fitting[measure], certain + admitted * (unlimited[measure] - certain));
    };
    return this.#hitsOf(
      { hitTokens: worthOf("hitTokens"), savedTokens: worthOf("savedTokens") },
      heldTokens,
    );
  }

  #pass(cacheCount: number, idleTtlSeconds: number): StackDistances {
    const key = `${cacheCount} ${idleTtlSeconds}`;
    const distances =
      this.#passes.get(key) ??
      new StackDistances(this.#accesses, {
        cacheCount,
        sampleRate: this.#sampleRate,
        idleTtlMs: 1000 * idleTtlSeconds,
      });
    this.#passes.set(key, distances);
    return distances;
  }

  #allBut(misses: Worth): Worth {
    // A small tenant may be missing from the sample, which is no evidence of hits.
    if (this.#accesses.length === 0) return { hitTokens: 0, savedTokens: 0 };
    const { all } = this.#totals;
    return {
      hitTokens: Math.max(0, all.hitTokens - misses.hitTokens),
      savedTokens: Math.max(0, all.savedTokens - misses.savedTokens),
    };
  }

  #hitsOf({ hitTokens, savedTokens }: Worth, heldTokens: number): Hits {
    return { blockHitRatio: hitTokens / (this.#totals.askedTokens || 1), savedTokens, heldTokens };
  }
}
