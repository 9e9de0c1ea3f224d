import type { Limits } from "../../proto/config/limits.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Replica } from "../engines/replica.ts";
import { type Commons, type Holder, ONE_THREAD } from "../limits/commons.ts";
import { capsOf, Holdings } from "../limits/shares.ts";
import type { FoundAddress } from "./discovery.ts";
import { Outcomes } from "./health/outcomes.ts";

/** A replica, and its seats: the requests of this gateway's that it is working on. */
export class ReplicaLoad {
  readonly name: string;
  readonly outcomes: Outcomes;
  /** For each lane that the gateway keeps here, the events that were late. */
  readonly laneOverruns = new Map<string, number>();
  /** On a prefiller, the requests that it was chosen for, by what came of that. */
  readonly prefills = new Map<string, number>();
  /** For each prefix that is warm here, by its id, the tokens that a reader will hit. */
  readonly prefixTokens = new Map<string, number>();
  /** This thread's own. Its seats are counted with those of the other threads. */
  activeRequests = 0;
  readonly #commons: Commons;
  readonly #seats: Holdings;

  constructor(
    readonly replica: Replica,
    readonly address: FoundAddress,
    /** The same for every model and gateway that sends work to its server. */
    readonly queueName: string,
    {
      modelName,
      clock,
      commons = ONE_THREAD,
    }: Pick<EngineContext, "modelName" | "clock" | "commons">,
  ) {
    this.name = replica.name;
    this.outcomes = new Outcomes(clock, replica.liveness);
    this.#commons = commons;
    this.#seats = new Holdings(JSON.stringify(["replica", modelName, queueName]), commons);
  }

  requestsOf(tenant: string): number {
    return this.#seats.ofTenant(tenant);
  }

  hasSeatFor(caller: Holder, limits: Limits): boolean {
    const { maxRequestsPerReplica: capacity } = limits;
    // A dedicated replica has no other tenant.
    const isDedicated = this.replica.pool !== undefined;
    const caps = capsOf(caller.neighbours, isDedicated ? { tenantShare: 1 } : limits, capacity);
    return this.#seats.total < capacity && this.#seats.allows(caller, caps, 1);
  }

  /** The function returned frees the seat, however often it is called. */
  takeSeat(caller: Holder): () => void {
    let heldCount = 1;
    this.#count(caller, 1);
    return () => {
      this.#count(caller, -heldCount);
      heldCount = 0;
    };
  }

  #count(caller: Holder, change: number): void {
    this.activeRequests += change;
    this.#commons.exclusively(() => this.#seats.add(caller, change));
  }
}
