import { createHash } from "node:crypto";
import { rankByAffinity } from "../../../kvcache/affinity.ts";
import type { Job } from "../../isolation/job.ts";
import type { UsageMeter } from "../../limits/usage-meter.ts";
import type { WorkBoard } from "../queues/work-board.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { Conversation } from "./conversation.ts";
import { prefixTokensOn, warmPrefixOf } from "./warm-prefix.ts";
import { costOf, NO_WORK, type Work } from "./work.ts";

/** A conversation stays until its replica's cost passes this multiple of the mean, plus the two below. */
const LOAD_FACTOR = 1.25;
/** At low load, chance alone exceeds any factor. */
const HOME_SLACK = 2048;
/** A move computes the warm tokens again, which delays both this request and its new neighbours. */
const WARM_TOKEN_WORTH = 2;
/** New work keeps to its key within this much of the least cost, so that gateways agree unasked. */
const KEY_SLACK = 1024;

export interface PlacementContext {
  readonly secret: string;
  readonly modelName: string;
  readonly lanes: readonly string[];
  readonly board: WorkBoard;
  /** Those that the tenant may use now. */
  replicasOf(tenant: string): readonly ReplicaLoad[];
}

/** One request's part of a replica's load. */
export interface Claim {
  noteSent(): void;
  notePrefilled(): void;
  /** It may be called more than once. */
  release(): void;
}

/** Finds one job the replica that has its cache, or else one with little to do. */
export class Placement {
  readonly #context: PlacementContext;
  readonly #meter: Pick<UsageMeter, "estimatedPromptTokens" | "pace">;
  readonly #job: Job;
  readonly #tenant: string;
  readonly #conversation: Conversation;

  constructor(
    job: Job,
    meter: Pick<UsageMeter, "estimatedPromptTokens" | "pace">,
    context: PlacementContext,
  ) {
    const { secret, modelName, board } = context;
    this.#context = context;
    this.#meter = meter;
    this.#tenant = job.spec.identity.tenant;
    this.#job = job;
    const hasPrefix = job.readable.prefixes.length > 0;
    const prefix = hasPrefix ? warmPrefixOf(job, context.replicasOf(this.#tenant)) : undefined;
    const { memory } = board.traffic;
    this.#conversation = new Conversation(job, { secret, modelName, memory, prefix });
  }

  pick(eligible: readonly ReplicaLoad[]): ReplicaLoad | undefined {
    const { key, homeId, warmTokens } = this.#conversation;
    // A replica that has just started would have to compute a prefix that the others have warm.
    const prefixTokens = eligible.map((load) => prefixTokensOn(load, this.#job));
    const mostPrefixTokens = Math.max(...prefixTokens);
    const candidates = eligible.map((load, index) => ({
      load,
      name: load.name,
      cost: this.#costOf(load) + mostPrefixTokens - (prefixTokens[index] ?? 0),
    }));
    const costs = candidates.map(({ cost }) => cost);
    const meanCost = costs.reduce((sum, cost) => sum + cost, 0) / costs.length;
    const homeBound = LOAD_FACTOR * meanCost + HOME_SLACK + WARM_TOKEN_WORTH * warmTokens;
    const home = candidates.find(({ load }) => idOf(load) === homeId);
    if (home !== undefined && home.cost < homeBound) return home.load;

    const ranked = rankByAffinity(candidates, key);
    const likelyHome = homeId === undefined && warmTokens > 0 ? ranked[0] : undefined;
    if (likelyHome !== undefined && likelyHome.cost < homeBound) return likelyHome.load;
    const bound = Math.min(...costs) + KEY_SLACK;
    return ranked.find(({ cost }) => cost <= bound)?.load;
  }

  claim(load: ReplicaLoad): Claim {
    const { traffic } = this.#context.board;
    const { homeId, newTokens } = this.#conversation;
    const { estimatedPromptTokens: promptTokens, pace } = this.#meter;
    const account = this.#accountOf(load);
    let held = NO_WORK;
    const hold = (work: Work): void => {
      traffic.change(account, held, work);
      held = work;
    };
    // Others feel this load, so a paced reply's is the same from start to end, hit or miss.
    const ownTokens = Math.max(0, promptTokens - prefixTokensOn(load, this.#job));
    const coldTokens = idOf(load) === homeId ? newTokens : ownTokens;
    hold([1, promptTokens, pace === undefined ? coldTokens : 0]);
    return {
      noteSent: () => {
        const entries = this.#conversation.entriesFor(idOf(load));
        if (entries.length > 0) traffic.remember(this.#tenant, entries);
      },
      notePrefilled: () => {
        if (held[2] > 0) hold([1, promptTokens, 0]);
      },
      release: () => {
        if (held !== NO_WORK) hold(NO_WORK);
      },
    };
  }

  #costOf(load: ReplicaLoad): number {
    const { board, lanes } = this.#context;
    const work = board.traffic.workOn(this.#accountOf(load));
    // An engine's counts are every tenant's, and they fall early when a padded request hits.
    const mayUseReport = lanes.length === 0 && !board.isFollowed(load.queueName);
    return costOf(work) + (mayUseReport ? board.traffic.reportedCostOn(load) : 0);
  }

  /** Under lanes, other tenants' requests neither slow a replica nor may move a tenant off it. */
  #accountOf({ queueName }: ReplicaLoad): string {
    return this.#context.lanes.length === 0 ? queueName : `${queueName} ${this.#tenant}`;
  }
}

const replicaIds = new WeakMap<ReplicaLoad, number>();

/** The same on every gateway. With its kind, it fits the 31 bits that V8 keeps without allocating. */
function idOf(load: ReplicaLoad): number {
  const id =
    replicaIds.get(load) ?? createHash("sha256").update(load.name).digest().readUInt32BE() >>> 4;
  replicaIds.set(load, id);
  return id;
}
