import { rankByAffinity } from "../../../kvcache/affinity.ts";
import type { Party } from "../../../kvcache/block-pool.ts";
import { type DomainSpec, isPerUser, partyIdOf, resolveDomain } from "../../../kvcache/domain.ts";
import { tenantFloorTokens } from "../../../kvcache/floors.ts";
import { PrefixCache } from "../../../kvcache/prefix-cache.ts";
import { DEFAULT_SHARE } from "../../../proto/config/models.ts";
import type { Design } from "../../design.ts";
import type { LoggedRequest } from "../logs/log.ts";
import type { Caches, Hits } from "./traffic.ts";

export interface ReplayOptions extends Caches {
  readonly blockTokens: number;
  readonly idleTtlMs: number;
  /** Those of the log. Their users are taken to come by token, and so have no floors. */
  readonly tenants: readonly string[];
}

/** A request with one id for each whole block. */
export interface BlockedRequest extends LoggedRequest {
  readonly blocks: readonly number[];
  readonly promptBlocks: number;
  readonly publicBlocks: number;
  readonly askedTokens: number;
}

const SECRET = "replay";
const NO_PARTY: Party = { id: "everyone", accounts: [] };

export function inBlocks(request: LoggedRequest, blockTokens: number): BlockedRequest {
  const blocks: number[] = [];
  const ends = [0];
  for (const [index, id] of request.ids.entries()) {
    const end = (ends[index] ?? 0) + (request.tokens[index] ?? 0);
    while ((blocks.length + 1) * blockTokens <= end) blocks.push(id);
    ends.push(end);
  }
  const promptEnd = ends[request.promptSegments] ?? 0;
  return {
    ...request,
    blocks,
    promptBlocks: Math.floor(promptEnd / blockTokens),
    publicBlocks: Math.floor((ends[request.publicSegments] ?? 0) / blockTokens),
    askedTokens: Math.max(promptEnd, request.promptTokens),
  };
}

/** One design under the default budgets: the worker's own cache and the gateway's hash, with no model. */
export class BudgetReplay {
  readonly design: Design;
  readonly capacityTokens: number;
  readonly #options: ReplayOptions;
  readonly #replicas: {
    readonly name: string;
    readonly cache: PrefixCache<true>;
  }[];
  #hitTokens = 0;
  #askedTokens = 0;
  #savedTokens = 0;
  #peakBlocks = 0;

  constructor(design: Design, options: ReplayOptions) {
    this.design = design;
    this.capacityTokens = options.capacityTokens;
    this.#options = options;
    this.#replicas = Array.from({ length: options.count }, (_, index) => ({
      name: `replica ${index}`,
      cache: new PrefixCache<true>({
        model: "",
        blockTokens: 1,
        capacityBlocks: options.capacityTokens / options.blockTokens,
        idleTtlMs: options.idleTtlMs,
        eviction: "fenced",
      }),
    }));
    const { tenants, capacityTokens, blockTokens } = options;
    if (design.scope === "shared" || tenants.length < 2) return;
    const blocks = tenantFloorTokens(capacityTokens, tenants.length, blockTokens) / blockTokens;
    const floors = tenants.map((tenant) => ({ path: [tenant], blocks }));
    for (const { cache } of this.#replicas) cache.setReserves(floors);
  }

  get hits(): Hits {
    return {
      blockHitRatio: this.#hitTokens / (this.#askedTokens || 1),
      savedTokens: this.#savedTokens,
      heldTokens: this.#peakBlocks * this.#options.blockTokens,
    };
  }

  add(request: BlockedRequest): void {
    const hitTokens = this.#serve(request) * this.#options.blockTokens;
    this.#hitTokens += hitTokens;
    this.#askedTokens += request.askedTokens;
    this.#savedTokens += Math.min(hitTokens, request.promptTokens);
    const heldBlocks = this.#replicas.reduce(
      (sum, { cache }) => sum + cache.stats().idleBlocks + cache.openings.counts.publicBlocks,
      0,
    );
    this.#peakBlocks = Math.max(this.#peakBlocks, heldBlocks);
  }

  #serve(request: BlockedRequest): number {
    const { atMs, blocks, partition } = request;
    const spec = {
      scope: this.design.scope,
      identity: request.identity,
      narrowing: { session: request.namedSession },
    };
    const { domain, scope } = resolveDomain(SECRET, spec);
    const replica =
      this.#replicas.length > 1
        ? rankByAffinity(this.#replicas, `${domain} ${request.conversation}`)[0]
        : this.#replicas[0];
    if (replica === undefined) throw new Error("a fleet has a replica");

    const { cache } = replica;
    const shared =
      this.design.hasPublicPartition && partition !== undefined
        ? {
            id: `${partition} ${blocks[request.publicBlocks - 1]}`,
            audience: partition,
            allowsPart: true,
            tokens: blocks.slice(0, request.publicBlocks),
          }
        : undefined;
    const owner = scope === "request" ? undefined : { domain, party: this.#partyOf(spec) };
    const prompt = blocks.slice(0, request.promptBlocks);
    const lease = cache.partition(owner, shared && [shared.audience]).acquire(prompt, atMs);
    const hitBlocks = lease.tokenCount;

    // Computing a public prompt is charged to its first request, as its warm-up.
    if (shared && !cache.openings.holds(shared.id)) cache.openings.pin(shared, atMs, () => true);
    lease.extend(blocks, atMs, () => true);
    lease.release(atMs);
    return hitBlocks;
  }

  #partyOf(spec: DomainSpec): Party {
    if (spec.scope === "shared") return NO_PARTY;
    const { capacityTokens, blockTokens, tenants } = this.#options;
    const tenantBlocks = ((tenants.length > 1 ? DEFAULT_SHARE : 1) * capacityTokens) / blockTokens;
    const tenant = { id: spec.identity.tenant, capBlocks: tenantBlocks };
    const user = { id: spec.identity.user ?? "", capBlocks: DEFAULT_SHARE * tenantBlocks };
    // As for sessions that a caller names, all of one user's are one party.
    const id = partyIdOf(SECRET, isPerUser(spec.scope) ? { ...spec, scope: "user" } : spec);
    return { id, accounts: isPerUser(spec.scope) ? [tenant, user] : [tenant] };
  }
}
