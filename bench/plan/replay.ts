import { pickByAffinity } from "../../kvcache/affinity.ts";
import type { Party } from "../../kvcache/block-pool.ts";
import { type DomainSpec, isPerUser, partyIdOf, placeInDomain } from "../../kvcache/domain.ts";
import { PrefixCache } from "../../kvcache/prefix-cache.ts";
import type { Design } from "../design.ts";
import type { Replayable } from "./replayable.ts";

export interface ReplayOptions {
  /** Ids in a cache block. */
  readonly blockIds: number;
  /** For each replica. */
  readonly capacityBlocks: number;
  readonly replicas: number;
  readonly idleTtlMs: number;
  /** The share of the cache that a tenant may hold, and of that a user. Without it, one LRU. */
  readonly shares?: { readonly tenant: number; readonly user: number };
}

const SECRET = "replay";
const NO_PARTY: Party = { id: "everyone", accounts: [] };

/** One design on one cache size: the gateway's own domains, routing and cache, with no model. */
export class Replay {
  readonly design: Design;
  readonly capacityBlocks: number;
  prefillTokens = 0;
  peakBlocks = 0;
  readonly #options: ReplayOptions;
  readonly #replicas: {
    readonly name: string;
    readonly activeRequests: number;
    readonly cache: PrefixCache<true>;
  }[];
  #hitIds = 0;
  #askedIds = 0;
  #nowMs = Number.NEGATIVE_INFINITY;

  constructor(design: Design, options: ReplayOptions) {
    const { blockIds, capacityBlocks, idleTtlMs, shares } = options;
    this.design = design;
    this.capacityBlocks = capacityBlocks;
    this.#options = options;
    this.#replicas = Array.from({ length: options.replicas }, (_, index) => ({
      name: `replica ${index}`,
      activeRequests: 0,
      cache: new PrefixCache<true>({
        model: "",
        blockTokens: blockIds,
        capacityBlocks,
        idleTtlMs,
        eviction: shares ? "fenced" : "pooled",
      }),
    }));
  }

  get blockHitRatio(): number {
    return this.#hitIds / (this.#askedIds || 1);
  }

  add(request: Replayable): void {
    const hitIds = this.design.scope === "request" ? 0 : this.#serve(request);
    this.#hitIds += hitIds;
    this.#askedIds += request.ids.length;
    this.prefillTokens += Math.max(0, request.promptTokens - hitIds * request.tokensPerId);
  }

  #serve(request: Replayable): number {
    // A trace is written as requests end, so its arrival times can step back a little.
    const nowMs = Math.max(this.#nowMs, request.atMs);
    this.#nowMs = nowMs;
    const spec = {
      scope: this.design.scope,
      identity: request.identity,
      narrowing: { session: request.namedSession },
    };
    const { domain, scope } = placeInDomain(SECRET, spec);
    const replica =
      this.#replicas.length > 1
        ? pickByAffinity(this.#replicas, `${domain} ${request.conversation}`)
        : this.#replicas[0];
    if (replica === undefined) throw new Error("an idle fleet has room");

    const { cache } = replica;
    const shared = this.design.hasPublicPartition ? request.publicPrefix : undefined;
    const owner = scope === "request" ? undefined : { domain, party: this.#partyOf(spec) };
    const lease = cache
      .partition(owner, shared)
      .acquire(request.ids.slice(0, request.lookupLength), nowMs);
    const hitIds = lease.tokenCount;

    // Computing a public prompt is charged to its first request, as its warm-up.
    const publicLease =
      shared && cache.publicPartition(shared.partition).acquire(shared.tokens, nowMs);
    publicLease?.extend(shared?.tokens ?? [], nowMs, () => true);
    lease.extend(request.idsWithReply, nowMs, () => true);
    lease.release(nowMs);
    publicLease?.release(nowMs);
    this.peakBlocks = Math.max(
      this.peakBlocks,
      this.#replicas.reduce((sum, one) => sum + one.cache.stats().idleBlocks, 0),
    );
    return hitIds;
  }

  #partyOf(spec: DomainSpec): Party {
    const { shares, capacityBlocks } = this.#options;
    if (shares === undefined || spec.scope === "shared") return NO_PARTY;
    const tenant = { id: spec.identity.tenant, capBlocks: shares.tenant * capacityBlocks };
    const user = { id: spec.identity.user ?? "", capBlocks: shares.user * tenant.capBlocks };
    // As for sessions that a caller names, all of one user's are one party.
    const id = partyIdOf(SECRET, isPerUser(spec.scope) ? { ...spec, scope: "user" } : spec);
    return { id, accounts: isPerUser(spec.scope) ? [tenant, user] : [tenant] };
  }
}
