import { LRUCache } from "lru-cache";
import type { GatewayError } from "../../core/errors.ts";
import type { EngineContext } from "../../engines/context.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Job } from "../../isolation/job.ts";
import { isLost } from "../health/in-service.ts";
import { endpointOf } from "../picker/endpoint.ts";
import type { WorkBoard } from "../queues/work-board.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import type { ReplicaSet } from "../replica-set.ts";
import { Placement, type PlacementContext } from "../routing/placement.ts";
import { Split, type SplitSender } from "./split.ts";

const MIN_REST_MS = 30_000;
/** Transfers that keep timing out then cost a tenant only a small part of its time. */
const REST_PER_LOST_MS = 10;
const MAX_RESTS = 10_000;

/** A model's replicas that only compute prompts, and which of them may be given one. */
export class Prefillers {
  readonly #members: ReplicaSet;
  readonly #context: EngineContext;
  readonly #placing: PlacementContext;
  /** By tenant and prefiller, so that no tenant's requests can take a prefiller from another. */
  readonly #restingUntilMs = new LRUCache<string, number>({ max: MAX_RESTS });

  constructor(members: ReplicaSet, board: WorkBoard, context: EngineContext) {
    const { secret, modelName } = context;
    this.#members = members;
    this.#context = context;
    const replicasOf = (tenant: string): ReplicaLoad[] =>
      members.loads.filter(
        ({ address }) => address.prefill && address.pool === members.poolOf(tenant),
      );
    // Under a name of its own, a conversation has one home among these and one among the decoders.
    this.#placing = { secret, modelName: `${modelName} prefill`, lanes: [], board, replicasOf };
  }

  fitFor(job: Job, caller: Caller): ReplicaLoad[] {
    if (job.spec.padding !== undefined) return [];
    const { limits, clock } = this.#context;
    const pool = this.#members.poolOf(caller.identity.tenant);
    return this.#members.loads.filter(
      (load) =>
        load.address.prefill &&
        load.replica.pool === pool &&
        !isLost(load) &&
        clock.nowMs() >= (this.#restingUntilMs.get(restKeyOf(load, caller)) ?? 0) &&
        load.hasSeatFor(caller, limits) &&
        load.replica.refusalOf(job) === undefined,
    );
  }

  /** Undefined if no prefiller is fit to work with this decoder. `named` is a picker's choice. */
  split(job: Job, sender: SplitSender, decoder: ReplicaLoad, named?: string): Split | undefined {
    // The schedules of padding and lanes rest on every request reaching its replica when it is sent.
    if (this.#placing.board.isFollowed(decoder.queueName)) return undefined;
    // The sidecar asks both servers for the same rank.
    const fit = this.fitFor(job, sender.caller).filter(
      ({ address }) =>
        address.rank === decoder.address.rank &&
        (named === undefined || endpointOf(address.url) === named),
    );
    if (fit.length === 0) return undefined;
    const placement = new Placement(job, sender.meter, this.#placing);
    const prefiller = placement.pick(fit);
    if (prefiller === undefined) return undefined;
    const { limits, clock } = this.#context;
    const rest = (error: GatewayError, lostMs: number): void =>
      this.#rest(prefiller, sender.caller, error, lostMs);
    return new Split({ job, sender, decoder, prefiller, placement, limits, clock, rest });
  }

  /** For what a ping cannot show, such as a transfer that fails. */
  #rest(load: ReplicaLoad, caller: Caller, { code }: GatewayError, lostMs: number): void {
    const { clock, log } = this.#context;
    const restMs = Math.round(Math.max(MIN_REST_MS, REST_PER_LOST_MS * lostMs));
    this.#restingUntilMs.set(restKeyOf(load, caller), clock.nowMs() + restMs);
    const fields = { replica: load.name, tenant: caller.identity.tenant, code, restMs };
    log.warn(fields, "a request failed with this prefiller, and was served without it");
  }
}

function restKeyOf({ name }: ReplicaLoad, { identity }: Caller): string {
  return `${name} ${identity.tenant}`;
}
