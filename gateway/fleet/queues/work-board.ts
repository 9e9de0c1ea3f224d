import type { Clock } from "../../core/clock.ts";
import type { Bulletin } from "../../state/bulletin.ts";
import { Traffic } from "../routing/traffic.ts";
import { PeerWork } from "./peer-work.ts";
import type { Stay, Work } from "./queue.ts";
import { type OnExposed, ReplicaQueues } from "./replica-queues.ts";

/** Each model follows its replicas every second, except while it measures one. */
const FORGET_AFTER_MS = 600_000;

/** The work on every replica that pads or paces, by its name, so that no reload forgets any. */
export class WorkBoard {
  /** What routing counts, on every replica that has siblings. */
  readonly traffic: Traffic;
  readonly #clock: Clock;
  /** The one that was followed longest ago comes first. */
  readonly #replicas = new Map<string, ReplicaQueues>();
  #peers: PeerWork | undefined;
  #onExposed: OnExposed = () => {};

  constructor(clock: Clock) {
    this.#clock = clock;
    this.traffic = new Traffic(clock);
  }

  /** False while another gateway's work could be missed. */
  get isComplete(): boolean {
    return this.#peers?.isLive ?? true;
  }

  connect(bulletin: Bulletin | undefined, onExposed: OnExposed): void {
    this.#onExposed = onExposed;
    this.#peers = bulletin && new PeerWork(bulletin, this.#replicas, this.#clock);
    this.traffic.connect(bulletin);
  }

  close(): void {
    this.#peers?.close();
    this.traffic.close();
  }

  /** From now on, the work of all gateways on this replica is followed. */
  follow(replica: string): ReplicaQueues {
    const known = this.#replicas.get(replica);
    const queues =
      known ?? new ReplicaQueues(this.#clock, (...exposed) => this.#onExposed(...exposed));
    queues.followedAtMs = this.#clock.nowMs();
    this.#replicas.delete(replica);
    this.#replicas.set(replica, queues);
    if (known === undefined) this.#peers?.greet();
    return queues;
  }

  forgetUnfollowed(): void {
    for (const [replica, { followedAtMs }] of this.#replicas) {
      if (followedAtMs > this.#clock.nowMs() - FORGET_AFTER_MS) return;
      this.#replicas.delete(replica);
    }
  }

  /** Close to the calendar's time, and finer. */
  stamp(): number {
    return performance.timeOrigin + this.#clock.nowMs();
  }

  isFollowed(replica: string): boolean {
    return this.#replicas.has(replica) || this.#peers?.isAskedFor(replica) === true;
  }

  /** For work that is being sent and waits for no queue. Its stay must be ended, once. */
  add(replica: string, work: Work): Stay {
    return this.shared(replica, work, this.#replicas.get(replica)?.add(work));
  }

  /** For a request of the gateway's own. The function returned ends it. */
  addOwn(replica: string, promptBytes: number): () => void {
    const stay = this.add(replica, { kind: "own", lane: "", size: promptBytes });
    return () => stay.end(this.#clock.nowMs(), 0);
  }

  /** Tells the other gateways of a stay, and later of its end. */
  shared(replica: string, work: Work, stay: Stay | undefined): Stay {
    const tellOfEnd = this.#peers?.tellOfWork(replica, work);
    return {
      end(atMs, outputTokens) {
        stay?.end(atMs, outputTokens);
        tellOfEnd?.(outputTokens);
      },
    };
  }

  noteOverrun(replica: string, lane: string, spanMs: number): void {
    this.#replicas.get(replica)?.expose(lane, spanMs);
    this.#peers?.tellOfOverrun(replica, lane, spanMs);
  }
}
