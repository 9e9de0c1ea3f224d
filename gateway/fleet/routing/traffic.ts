import type { Clock } from "../../core/clock.ts";
import type { Bulletin } from "../../state/bulletin.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { EngineReports } from "./engine-reports.ts";
import { PeerTraffic } from "./peer-traffic.ts";
import { type Entry, RouteMemory } from "./route-memory.ts";
import { extraCostOf, keep, NO_WORK, plus, type Work } from "./work.ts";

/** What all the gateways have sent where, as far as this one knows. It outlasts reloads. */
export class Traffic {
  readonly memory = new RouteMemory();
  readonly #clock: Clock;
  /** By account, which is a replica, or one tenant's part of a replica that has lanes. */
  readonly #ownWork = new Map<string, Work>();
  readonly #reports: EngineReports;
  #peers: PeerTraffic | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#reports = new EngineReports(clock);
  }

  connect(bulletin: Bulletin | undefined): void {
    const known = { memory: this.memory, ownWork: this.#ownWork, reports: this.#reports };
    this.#peers = bulletin && new PeerTraffic(bulletin, known, this.#clock);
  }

  close(): void {
    this.#peers?.close();
  }

  workOn(account: string): Work {
    return plus(this.#ownWork.get(account) ?? NO_WORK, this.#peers?.workOn(account) ?? NO_WORK);
  }

  /** Replaces a request's part of the account. */
  change(account: string, before: Work, after: Work): void {
    const work = plus(plus(this.#ownWork.get(account) ?? NO_WORK, before, -1), after);
    keep(this.#ownWork, account, work);
    this.#peers?.tellOfWork(account);
  }

  remember(tenant: string, entries: Entry[]): void {
    for (const entry of entries) this.memory.set(tenant, entry);
    this.#peers?.tellOfEntries(tenant, entries);
  }

  /** What the engine's own figures add to the cost of the work that is counted here. */
  reportedCostOn(load: ReplicaLoad): number {
    if (this.#reports.takeTurn(load.queueName)) void this.#readReport(load);
    return this.#reports.costOn(load.queueName);
  }

  async #readReport({ replica, queueName }: ReplicaLoad): Promise<void> {
    const report = await replica.readLoad?.();
    if (report === undefined) return;
    const cost = extraCostOf(report, this.workOn(queueName));
    this.#reports.set(queueName, cost);
    this.#peers?.tellOfReport(queueName, cost);
  }
}
