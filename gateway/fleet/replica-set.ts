import { setTimeout as sleep } from "node:timers/promises";
import type { ReplicaAddress } from "../../proto/config/fields.ts";
import { Routine } from "../core/routine.ts";
import { type EngineContext, replicaContext } from "../engines/context.ts";
import type { Engine, Replica } from "../engines/replica.ts";
import type { ReplicaLoad } from "./attempt.ts";
import { Discovery, type FoundAddress } from "./discovery.ts";
import { poolOf } from "./pools.ts";

const DEPARTURE_POLL_MS = 100;

interface Member extends ReplicaLoad {
  readonly address: FoundAddress;
}

/** A model's replicas as they come and go. One that leaves first finishes what it is working on. */
export class ReplicaSet {
  /** Those that may be given new work, once their own checks allow it. */
  seats: readonly Member[] = [];
  readonly #engine: Engine;
  readonly #discovery: Discovery;
  readonly #lookups: Routine;
  readonly #departing = new Set<ReplicaLoad>();
  /** New replicas whose first check has not ended. */
  readonly #starting = new Set<Replica>();
  #addresses: readonly ReplicaAddress[];
  #context: EngineContext;
  #isClosed = false;

  constructor(engine: Engine, addresses: readonly ReplicaAddress[], context: EngineContext) {
    this.#engine = engine;
    this.#addresses = addresses;
    this.#context = context;
    this.#discovery = new Discovery(context.dns, context.log);
    this.#lookups = new Routine(context.dns.intervalMs, () => this.#followChanges());
  }

  get replicas(): Replica[] {
    return this.seats.map(({ replica }) => replica);
  }

  /** Pools are taken from the config, so that a tenant whose replicas are all gone gets no others. */
  poolOf(tenant: string): string | undefined {
    return poolOf(tenant, this.#addresses);
  }

  hasPool(pool: string | undefined): boolean {
    return this.#addresses.some((address) => address.pool === pool);
  }

  /** Brings the set in line with the addresses, and returns the new replicas, not yet started. */
  async discover(): Promise<Replica[]> {
    const addresses = this.#addresses;
    const found = await this.#discovery.find(addresses);
    if (this.#isClosed || addresses !== this.#addresses) return [];
    const ranks = found.flatMap((address) => this.#ranksAt(address));
    const wanted = new Map(ranks.map((address) => [keyOf(address), address]));
    const staying: Member[] = [];
    const unwanted: Member[] = [];
    for (const seat of this.seats) {
      (wanted.delete(keyOf(seat.address)) ? staying : unwanted).push(seat);
    }
    const arriving = Array.from(wanted.values(), (address) => {
      const replica = this.#engine.replicaAt(replicaContext(this.#context, address, addresses));
      this.#starting.add(replica);
      return { name: replica.name, address, replica, activeRequests: 0 };
    });

    const successors = [...staying, ...arriving];
    const standIns = unwanted.filter((seat) => this.#mustStandIn(seat, successors));
    for (const seat of unwanted) if (!standIns.includes(seat)) void this.#seeOff(seat);
    this.seats = [...successors, ...standIns];
    return arriving.map(({ replica }) => replica);
  }

  /** Resolves once the first replicas have had their first check. */
  async start(): Promise<void> {
    const startNew = async (): Promise<unknown> =>
      Promise.all((await this.discover()).map((replica) => this.#start(replica)));
    await startNew();
    // Each server has now said how many ranks it has.
    await startNew();
    await this.#lookups.start();
  }

  update(addresses: readonly ReplicaAddress[], context: EngineContext): void {
    const isSameList = JSON.stringify(addresses) === JSON.stringify(this.#addresses);
    if (!isSameList) this.#addresses = addresses;
    this.#context = context;
    for (const { replica, address } of this.seats) {
      replica.update(replicaContext(context, address, addresses));
    }
    this.#lookups.wake();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const seats = [...this.seats, ...this.#departing];
    this.#departing.clear();
    await Promise.all([this.#lookups.stop(), ...seats.map(({ replica }) => replica.close())]);
  }

  #ranksAt(address: FoundAddress): FoundAddress[] {
    const first = this.seats.find(({ name }) => name === address.url)?.replica;
    return Array.from({ length: first?.rankCount ?? 1 }, (_, rank) => ({ ...address, rank }));
  }

  async #followChanges(): Promise<void> {
    const fail = (error: unknown): void =>
      this.#context.log.error({ reason: String(error) }, "a new replica could not be started");
    const arriving = (await this.discover().catch(fail)) ?? [];
    for (const replica of arriving) this.#start(replica).catch(fail);
  }

  async #start(replica: Replica): Promise<void> {
    try {
      await replica.start();
    } finally {
      this.#starting.delete(replica);
      this.#lookups.wake();
    }
  }

  /**
   * A reload that swaps all of a pool's replicas would leave it with none until the first probe ends.
   * An address that DNS has dropped never stays, since it may already be another server's.
   */
  #mustStandIn({ address }: Member, successors: readonly Member[]): boolean {
    const isDroppedByDns = this.#addresses.some(
      ({ url, dns }) => dns && new URL(url).hostname === address.hostname,
    );
    if (isDroppedByDns || successors.some(({ name }) => name === address.url)) return false;
    const peers = successors.filter(({ replica }) => replica.pool === address.pool);
    return (
      peers.some(({ replica }) => this.#starting.has(replica)) &&
      !peers.some(({ replica }) => replica.isReady)
    );
  }

  async #seeOff(seat: ReplicaLoad): Promise<void> {
    this.#context.log.info({ replica: seat.name }, "the replica is leaving");
    this.#departing.add(seat);
    while (seat.activeRequests > 0 && !this.#isClosed) await sleep(DEPARTURE_POLL_MS);
    if (this.#departing.delete(seat)) await seat.replica.close();
  }
}

function keyOf({ url, rank, pool }: FoundAddress): string {
  return JSON.stringify([url, rank, pool]);
}
