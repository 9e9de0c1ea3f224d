import type { ReplicaLoad } from "../replica-load.ts";
import type { Opening, QueueTerms, Stay, Ticket, Work } from "./queue.ts";
import type { ReplicaQueues } from "./replica-queues.ts";
import type { WorkBoard } from "./work-board.ts";

export interface OpenQueue extends Pick<Opening, "waitMs"> {
  join(work: Pick<Work, "size" | "maxOutputTokens">, extraMs: number): Ticket;
}

/** One lane's queue on one replica, as a request uses it. Other gateways hear of all that it does. */
export class QueueAccess {
  readonly #board: WorkBoard;
  readonly #load: ReplicaLoad;
  readonly #lane: string;

  constructor(board: WorkBoard, load: ReplicaLoad, lane: string) {
    this.#board = board;
    this.#load = load;
    this.#lane = lane;
  }

  get terms(): QueueTerms | undefined {
    return this.#queues.terms;
  }

  get hasGivenUp(): boolean {
    return this.#queues.queueOf(this.#lane)?.hasGivenUp ?? true;
  }

  get #queues(): ReplicaQueues {
    return this.#board.follow(this.#load.queueName);
  }

  /** Nothing until the replica's costs have been measured. */
  open(): OpenQueue | undefined {
    const queues = this.#queues;
    const opening = queues.queueOf(this.#lane)?.open();
    if (opening === undefined) return undefined;
    const join: OpenQueue["join"] = (lengths, extraMs) => {
      const work = {
        kind: "paced",
        lane: this.#lane,
        ...lengths,
        stamp: this.#board.stamp(),
      } as const;
      const ticket = opening.join(work, extraMs);
      const { end } = this.#board.shared(this.#load.queueName, work, queues.counted(ticket));
      return { ...ticket, end };
    };
    return { waitMs: opening.waitMs, join };
  }

  /** For a request that is sent without a ticket. */
  add(promptBytes: number, maxOutputTokens: number | undefined): Stay {
    const work = { kind: "free", lane: this.#lane, size: promptBytes, maxOutputTokens } as const;
    return this.#board.add(this.#load.queueName, work);
  }

  noteGuess(principal: string): () => void {
    return this.#queues.noteGuess(this.#lane, principal);
  }

  noteOverrun(spanMs: number): void {
    const { laneOverruns } = this.#load;
    if (this.terms?.lanes) laneOverruns.set(this.#lane, (laneOverruns.get(this.#lane) ?? 0) + 1);
    this.#board.noteOverrun(this.#load.queueName, this.#lane, spanMs);
  }
}
