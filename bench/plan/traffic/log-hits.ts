import { CROWDED_TTL_DIVISOR } from "../../../kvcache/block-pool.ts";
import type { Access, Pin, Totals, Worth } from "./log-sample.ts";
import { StackDistances } from "./stack-distances.ts";
import { type Caches, DEFAULT_IDLE_TTL_SECONDS, type Hits } from "./traffic.ts";

interface HitOptions {
  readonly sampleRate: number;
  readonly durationMs: number;
  readonly pins: readonly Pin[];
  readonly idleTtlSeconds?: number;
}

/** The hits of some of a log's requests under one design, on any caches. */
export class LogHits {
  readonly #accesses: readonly Access[];
  readonly #totals: Totals;
  readonly #options: HitOptions;
  /** A search for a fleet asks about a few dozen counts of caches, each several times. */
  readonly #passes = new Map<string, StackDistances>();

  constructor(accesses: readonly Access[], totals: Totals, options: HitOptions) {
    this.#accesses = accesses;
    this.#totals = totals;
    this.#options = options;
  }

  inLru(caches: Caches): Hits {
    const { count, capacityTokens, crowding } = caches;
    const distances = this.#pass(count, this.#options.idleTtlSeconds ?? Number.POSITIVE_INFINITY);
    const [own, common] = [distances.missesAt(caches, "own"), distances.missesAt(caches, "common")];
    // A small tenant may be missing from the sample, which is no evidence of hits.
    const hitsOf = (measure: keyof Worth): number =>
      this.#accesses.length && this.#totals.all[measure] - own[measure] - common[measure];
    const heldTokens = Math.min(distances.heldTokensAt(crowding).all, capacityTokens);
    return this.#hitsOf(hitsOf, count * heldTokens);
  }

  /** A crowded cache expires some blocks early. Its hits are taken as the better of all and none. */
  inKeptShare(caches: Caches): Hits {
    const { idleTtlSeconds = DEFAULT_IDLE_TTL_SECONDS } = this.#options;
    const late = this.#keptFor(idleTtlSeconds, caches);
    if (!late.isFull) return late.hits;
    const early = this.#keptFor(idleTtlSeconds / CROWDED_TTL_DIVISOR, caches);
    const better = early.hits.savedTokens > late.hits.savedTokens ? early : late;
    return { ...better.hits, heldTokens: late.hits.heldTokens };
  }

  /** Pinned prompts hit. The rest does in the proportion that found room, at the fullest time. */
  #keptFor(idleTtlSeconds: number, caches: Caches): { hits: Hits; isFull: boolean } {
    const { count, capacityTokens, hostTokens, crowding } = caches;
    const distances = this.#pass(count, idleTtlSeconds);
    const pinned = this.#pinnedIn(caches);
    const wantedTokens = distances.heldTokensAt(crowding).own;
    const roomTokens = hostTokens ?? capacityTokens - pinned.tokens;
    const ownTokens = Math.min(wantedTokens, roomTokens);
    const admitted = ownTokens / (wantedTokens || 1);
    const unlimited = { ...caches, capacityTokens: Number.POSITIVE_INFINITY };
    const [atLeast, inRoom] = [
      distances.missesAt(unlimited, "own"),
      distances.missesAt({ ...caches, capacityTokens: pinned.tokens + roomTokens }, "own"),
    ];
    const hitsOf = (measure: keyof Worth): number => {
      const own = this.#totals.all[measure] - this.#totals.public[measure];
      const ownHits = Math.min(own - inRoom[measure], admitted * (own - atLeast[measure]));
      return pinned[measure] + Math.max(0, ownHits);
    };
    const heldTokens = count * (hostTokens ? ownTokens : pinned.tokens + ownTokens);
    return { hits: this.#hitsOf(hitsOf, heldTokens), isFull: wantedTokens > roomTokens };
  }

  /** Each replica computes a pinned prompt once, so one that is used less often does not pay. */
  #pinnedIn({ count, capacityTokens }: Caches): Worth & { tokens: number } {
    const pinned = { tokens: 0, hitTokens: 0, savedTokens: 0 };
    for (const { segment, useCount } of this.#options.pins) {
      if (useCount <= count || pinned.tokens + segment.tokens > capacityTokens) break;
      pinned.tokens += segment.tokens;
      pinned.hitTokens += (useCount - count) * segment.hitTokens;
      pinned.savedTokens += (useCount - count) * segment.savedTokens;
    }
    return pinned;
  }

  #pass(cacheCount: number, idleTtlSeconds: number): StackDistances {
    const key = `${cacheCount} ${idleTtlSeconds}`;
    const distances =
      this.#passes.get(key) ??
      new StackDistances(this.#accesses, {
        cacheCount,
        sampleRate: this.#options.sampleRate,
        durationMs: this.#options.durationMs,
        idleTtlMs: 1000 * idleTtlSeconds,
      });
    this.#passes.set(key, distances);
    return distances;
  }

  #hitsOf(hitsOf: (measure: keyof Worth) => number, heldTokens: number): Hits {
    return {
      blockHitRatio: Math.max(0, hitsOf("hitTokens")) / (this.#totals.askedTokens || 1),
      savedTokens: Math.max(0, hitsOf("savedTokens")),
      heldTokens,
    };
  }
}
