import { randomUUID } from "node:crypto";
import type { ReplicaAddress } from "../../proto/config/fields.ts";
import { sleep } from "../core/clock.ts";
import { GatewayError } from "../core/errors.ts";
import { Routine } from "../core/routine.ts";
import type { EngineContext, ReplicaContext } from "../engines/context.ts";
import type { Engine, Replica } from "../engines/replica.ts";
import { Discovery, type FoundAddress, replicaNameOf } from "./discovery.ts";
import type { WorkBoard } from "./queues/work-board.ts";
import { ReplicaLoad } from "./replica-load.ts";

const DEPARTURE_POLL_MS = 100;
export const EMBEDDED_URL = "embedded";

/** A model's replicas as they come and go. One that leaves first finishes what it is working on. */
export class ReplicaSet {
  /** Those that may be given new work, once their own checks allow it. */
  loads: readonly ReplicaLoad[] = [];
  readonly #engine: Engine;
  readonly #board: WorkBoard;
  /** An embedded worker is this model's alone. */
  readonly #embeddedName = randomUUID();
  readonly #discovery: Discovery;
  readonly #lookups: Routine;
  readonly #departing = new Set<ReplicaLoad>();
  /** New replicas whose first check has not ended. */
  readonly #starting = new Set<Replica>();
  #addresses: readonly ReplicaAddress[];
  #context: EngineContext;
  #isClosed = false;

  constructor(
    engine: Engine,
    addresses: readonly ReplicaAddress[],
    board: WorkBoard,
    context: EngineContext,
  ) {
    this.#engine = engine;
    this.#board = board;
    this.#addresses = addresses;
    this.#context = context;
    this.#discovery = new Discovery(context.dns, context.log);
    this.#lookups = new Routine(context.clock, context.dns.intervalMs, () => this.#followChanges());
  }

  get replicas(): Replica[] {
    return this.loads.map(({ replica }) => replica);
  }

  /** Those that answer requests, which prefillers do not. */
  get decoders(): Replica[] {
    return this.loads.filter(({ address }) => !address.prefill).map(({ replica }) => replica);
  }

  /** Pools are taken from the config, so that a tenant whose replicas are all gone gets no others. */
  poolOf(tenant: string): string | undefined {
    return poolOf(tenant, this.#addresses);
  }

  /** A tenant's own replicas are all it gets, also when they are down. */
  loadsFor(tenant: string): ReplicaLoad[] {
    const pool = this.poolOf(tenant);
    if (this.#addresses.some((address) => address.pool === pool)) {
      return this.loads.filter(({ replica, address }) => replica.pool === pool && !address.prefill);
    }
    const message = "All replicas of this model are dedicated to other tenants.";
    throw new GatewayError("no_replica_for_tenant", message);
  }

  /** Brings the set in line with the addresses, and returns the new replicas, not yet started. */
  async discover(): Promise<Replica[]> {
    const addresses = this.#addresses;
    const found = await this.#discovery.find(addresses);
    if (this.#isClosed || addresses !== this.#addresses) return [];
    const ranks = found.flatMap((address) => this.#ranksAt(address));
    const wanted = new Map(ranks.map((address) => [keyOf(address), address]));
    const staying: ReplicaLoad[] = [];
    const unwanted: ReplicaLoad[] = [];
    for (const load of this.loads) {
      (wanted.delete(keyOf(load.address)) ? staying : unwanted).push(load);
    }
    const arriving = Array.from(wanted.values(), (address) => {
      const replica = this.#engine.replicaAt(this.#contextOf(address));
      this.#starting.add(replica);
      return new ReplicaLoad(replica, address, this.#queueNameOf(address), this.#context);
    });

    const successors = [...staying, ...arriving];
    const standIns = unwanted.filter((load) => this.#mustStandIn(load, successors));
    for (const load of unwanted) if (!standIns.includes(load)) void this.#closeWhenIdle(load);
    this.loads = [...successors, ...standIns];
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
    for (const { replica, address } of this.loads) {
      replica.update(this.#contextOf(address));
    }
    this.#lookups.wake();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    const loads = [...this.loads, ...this.#departing];
    this.#departing.clear();
    await Promise.all([this.#lookups.stop(), ...loads.map(({ replica }) => replica.close())]);
  }

  #queueNameOf(address: FoundAddress): string {
    return address.url === EMBEDDED_URL ? this.#embeddedName : replicaNameOf(address);
  }

  #contextOf(address: FoundAddress): ReplicaContext {
    const noteOwnWork = (size: number): (() => void) =>
      this.#board.addOwn(this.#queueNameOf(address), size);
    return { ...replicaContext(this.#context, address, this.#addresses), noteOwnWork };
  }

  #ranksAt(address: FoundAddress): FoundAddress[] {
    const first = this.loads.find(({ name }) => name === address.url)?.replica;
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
  #mustStandIn({ address }: ReplicaLoad, successors: readonly ReplicaLoad[]): boolean {
    const isDroppedByDns = this.#addresses.some(
      ({ url, dns }) => dns && new URL(url).hostname === address.hostname,
    );
    if (isDroppedByDns || successors.some(({ name }) => name === address.url)) return false;
    const peers = successors.filter(
      (each) => each.address.pool === address.pool && !each.address.prefill === !address.prefill,
    );
    return (
      peers.some(({ replica }) => this.#starting.has(replica)) &&
      !peers.some(({ replica }) => replica.isReady)
    );
  }

  async #closeWhenIdle(load: ReplicaLoad): Promise<void> {
    this.#context.log.info({ replica: load.name }, "the replica is leaving");
    this.#departing.add(load);
    while (load.activeRequests > 0 && !this.#isClosed)
      await sleep(this.#context.clock, DEPARTURE_POLL_MS);
    if (this.#departing.delete(load)) await load.replica.close();
  }
}

function keyOf({ url, rank, pool, prefill = false }: FoundAddress): string {
  return JSON.stringify([url, rank, pool, prefill]);
}

/** Cuts the model's callers and prompts down to those that can reach this replica. */
function replicaContext(
  context: EngineContext,
  address: FoundAddress,
  all: readonly ReplicaAddress[],
): Omit<ReplicaContext, "noteOwnWork"> {
  const { url, rank = 0, pool, hostname } = address;
  const name = replicaNameOf(address);
  const serves = (tenant: string): boolean => poolOf(tenant, all) === pool;
  return {
    ...context,
    name,
    url,
    rank,
    pool,
    hostname,
    prompts: context.prompts.filter(({ tenant }) => tenant === undefined || serves(tenant)),
    callers: context.callers.filter(({ identity }) => serves(identity.tenant)),
    log: context.log.child({ replica: name }),
  };
}

/** A tenant that has dedicated replicas uses those alone. Everyone else uses those with no pool. */
function poolOf(
  tenant: string,
  replicas: readonly { readonly pool?: string }[],
): string | undefined {
  return replicas.some(({ pool }) => pool === tenant) ? tenant : undefined;
}
