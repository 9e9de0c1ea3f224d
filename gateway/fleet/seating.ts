import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import type { Commons, Holder, Seat } from "../limits/commons.ts";
import { type Capacity, SeatQueue } from "../limits/seat-queue.ts";
import { inService } from "./health/in-service.ts";
import type { WorkBoard } from "./queues/work-board.ts";
import type { ReplicaLoad } from "./replica-load.ts";
import type { ReplicaSet } from "./replica-set.ts";
import type { Send, Sender } from "./route.ts";

interface SeatingParts {
  readonly members: ReplicaSet;
  readonly lanes: readonly string[];
  readonly board: WorkBoard;
  readonly limits: Limits;
  readonly clock: Clock;
  readonly modelName: string;
  readonly commons: Commons;
}

/** Where requests wait for a seat on one model. */
export class Seating {
  readonly #parts: SeatingParts;
  readonly #queues = new Map<string, SeatQueue>();

  constructor(parts: SeatingParts) {
    this.#parts = parts;
  }

  /** Sends each job in its turn. The seat is kept as long as the permit, so it shows no padded hit. */
  inTurn({ caller, signal, permit, meter }: Sender, send: Send): Send {
    return async (job) => {
      const { priority = "interactive" } = job.request;
      // A request that asks again keeps its seat, or it could wait for itself.
      let seat = permit.seats.find(({ seating }) => seating === this)?.seat;
      if (seat === undefined) {
        const queue = this.queueOf(caller, meter.pace !== undefined);
        const hold = (taken: Seat): Seat => {
          permit.onRelease(taken.free);
          permit.seats.push({ seating: this, seat: taken });
          return taken;
        };
        const wait = (): Promise<Seat> => queue.wait(caller, priority, signal).then(hold);
        const free = queue.tryTake(caller, priority);
        seat = free ? hold(free) : await permit.standAside(priority, wait);
      }
      try {
        await permit.returnToPlace(priority, signal);
        return await send(seat.yieldsInEngine && this.#mayReorder() ? job.yielding() : job);
      } finally {
        seat.noteFirstToken();
      }
    };
  }

  /** Padding and lanes work out when a reply is due from the order in which requests were sent. */
  #mayReorder(): boolean {
    const { members, board } = this.#parts;
    return !members.loads.some(({ queueName }) => board.isFollowed(queueName));
  }

  /**
   * Each pool and lane has a queue, so that it feels no other's work. Paced requests have their own,
   * which moves only with the times at which their replies leave.
   */
  queueOf({ identity: { tenant } }: Holder, isPaced: boolean): SeatQueue {
    const { members, lanes, limits, clock, modelName, commons } = this.#parts;
    const pool = members.poolOf(tenant);
    // No tenant's name is empty.
    const owner = pool ?? (lanes.includes(tenant) ? tenant : "");
    const key = `${isPaced} ${pool !== undefined} ${owner}`;
    let queue = this.#queues.get(key);
    if (queue === undefined) {
      const serves = ({ replica, address }: ReplicaLoad): boolean =>
        replica.pool === pool && replica.isReady && !address.prefill;
      const capacity = (): Capacity => capacityOf(inService(members.loads.filter(serves)), limits);
      const terms = { limits, clock, isDedicated: pool !== undefined, isPaced, capacity };
      queue = new SeatQueue(terms, { commons, model: modelName, key });
      this.#queues.set(key, queue);
    }
    return queue;
  }
}

function capacityOf(loads: readonly ReplicaLoad[], limits: Limits): Capacity {
  return {
    replicaCount: loads.length,
    maxRunningRequests: loads.reduce((sum, { replica }) => sum + replica.maxRunningRequests, 0),
    hasSeatFor: (caller) => loads.some((load) => load.hasSeatFor(caller, limits)),
  };
}
