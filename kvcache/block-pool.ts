import type { BlockKey } from "./block-keys.ts";
import { IdleQueue } from "./idle-queue.ts";
import { type AccountCap, Ledger, type Reserve } from "./ledger.ts";
import { type Origin, PurgeList } from "./purge.ts";

/** The callers whose blocks may evict each other, and the caps that they live under. */
export interface Party {
  readonly id: string;
  /** Outermost first. */
  readonly accounts: readonly AccountCap[];
}

/** Pays for public blocks. */
export const OPERATOR: Party = { id: "", accounts: [] };

/** Nobody may evict another's blocks, so in a crowded cache only early expiry makes room. */
export const CROWDED_TTL_DIVISOR = 10;

export interface PoolOptions<Payload> {
  readonly capacityBlocks: number;
  readonly idleTtlMs: number;
  /** `fenced`: a party evicts only its own blocks. `pooled`: one LRU, with no caps or reserves. */
  readonly eviction: "fenced" | "pooled";
  /** Called when a block leaves the cache, before anything takes its place. */
  readonly onDrop?: (payload: Payload) => void;
}

export interface PoolStats {
  readonly capacityBlocks: number;
  readonly freeBlocks: number;
  readonly idleBlocks: number;
  readonly pinnedBlocks: number;
  /** Used or not. */
  readonly reservedBlocks: number;
  readonly parties: number;
  readonly accounts: number;
}

export interface Block<Payload> {
  readonly key: BlockKey;
  readonly payload: Payload;
  readonly holding: Holding<Payload>;
  readonly origin: Origin | undefined;
  pins: number;
  idleSinceMs: number;
  /** No lookup can find it again, so it goes with its last pin. */
  isDiscarded: boolean;
}

/** What one party has in the pool. It exists only while that is something. */
interface Holding<Payload> {
  readonly partyId: string;
  readonly accountPath: readonly string[];
  /** As they were when it last added a block. */
  caps: readonly AccountCap[];
  readonly idle: IdleQueue<Block<Payload>>;
  blockCount: number;
}

/** Holds blocks by key, and decides which may enter and which must leave. */
export class BlockPool<Payload> {
  readonly #options: PoolOptions<Payload>;
  readonly #blocks = new Map<BlockKey, Block<Payload>>();
  readonly #holdings = new Map<string, Holding<Payload>>();
  readonly #idle = new IdleQueue<Block<Payload>>();
  /** The idle blocks that expire early. That is settled as each is released. */
  readonly #crowded = new IdleQueue<Block<Payload>>();
  readonly #ledger: Ledger;
  readonly #purges = new PurgeList();
  #pinnedBlocks = 0;

  constructor(options: PoolOptions<Payload>) {
    this.#options = options;
    this.#ledger = new Ledger(options.capacityBlocks);
  }

  /** Pins the block with this key, if there is one. */
  pin(key: BlockKey): Block<Payload> | undefined {
    const block = this.#blocks.get(key);
    if (block !== undefined && block.pins++ === 0) {
      this.#pinnedBlocks++;
      this.#leaveIdleQueues(block);
    }
    return block;
  }

  unpin(block: Block<Payload>, nowMs: number): void {
    if (--block.pins > 0) return;
    this.#pinnedBlocks--;
    block.idleSinceMs = nowMs;
    this.#idle.add(block);
    block.holding.idle.add(block);
    if (block.isDiscarded || this.isOwed(block) || this.isPurged(block.origin)) this.#drop(block);
    else if (this.#isCrowded(block)) this.#crowded.add(block);
  }

  /** Unpins a block, and frees it as soon as nobody else has it pinned. */
  discard(block: Block<Payload>, nowMs: number): void {
    block.isDiscarded = true;
    this.unpin(block, nowMs);
  }

  /** Whether this block takes room that has since been reserved for another. */
  isOwed(block: Block<Payload>): boolean {
    return this.#ledger.isOverdrawn && this.#isSurplus(block);
  }

  isPurged(origin: Origin | undefined): boolean {
    return this.#purges.covers(origin);
  }

  /** Whether a party could add this many blocks, if its own idle ones and its end users' gave way. */
  canClearFor(party: Party, blockCount: number): boolean {
    let shortfall = blockCount - this.#freeBlocksFor(party);
    if (shortfall > 0) for (const { idle } of this.#holdingsUnder(party)) shortfall -= idle.size;
    return shortfall <= 0;
  }

  /** Drops the oldest of those idle blocks, until `blockCount` more would fit. */
  clearFor(party: Party, blockCount: number): void {
    const shortfall = blockCount - this.#freeBlocksFor(party);
    if (shortfall <= 0) return;
    const holdings = new Set(this.#holdingsUnder(party));
    const victims = [...this.#idle].filter(({ holding }) => holdings.has(holding));
    for (const block of victims.slice(0, shortfall)) this.#drop(block);
  }

  /** Adds a pinned block, unless the party has no room and nothing of its own to give up. */
  add(
    key: BlockKey,
    party: Party,
    makePayload: () => Payload,
    origin?: Origin,
  ): Block<Payload> | undefined {
    if (this.#purges.covers(origin) || !this.#makeRoom(party)) return undefined;
    const payload = makePayload();
    const holding = this.#holdingOf(party);
    const block = { key, payload, holding, origin, pins: 1, idleSinceMs: 0, isDiscarded: false };
    holding.caps = party.accounts;
    holding.blockCount++;
    this.#ledger.charge(holding.accountPath, 1);
    this.#blocks.set(key, block);
    this.#pinnedBlocks++;
    return block;
  }

  /** Drops the purged blocks, pinned ones as they are released, and says how many there are. */
  purge(tags: readonly string[], revision: number): number {
    this.#purges.add(tags, revision);
    const purged = [...this.#blocks.values()].filter(({ origin }) => this.#purges.covers(origin));
    for (const block of purged) if (block.pins === 0) this.#drop(block);
    return purged.length;
  }

  expire(nowMs: number): void {
    const { idleTtlMs } = this.#options;
    for (const block of idleUntil(this.#idle, nowMs - idleTtlMs)) this.#drop(block);
    for (const block of idleUntil(this.#crowded, nowMs - idleTtlMs / CROWDED_TTL_DIVISOR)) {
      this.#expireEarly(block);
    }
  }

  /** A full pool makes room for them: the oldest blocks outside any reserve go, pinned ones later. */
  setReserves(reserves: readonly Reserve[]): void {
    if (this.#options.eviction === "pooled" && reserves.length > 0) {
      throw new RangeError("pooled eviction cannot keep reserves");
    }
    this.#ledger.setReserves(reserves);
    for (const block of this.#ledger.isOverdrawn ? [...this.#idle] : []) {
      if (this.isOwed(block)) this.#drop(block);
    }
  }

  stats(): PoolStats {
    return {
      capacityBlocks: this.#options.capacityBlocks,
      freeBlocks: this.#options.capacityBlocks - this.#blocks.size,
      idleBlocks: this.#idle.size,
      pinnedBlocks: this.#pinnedBlocks,
      reservedBlocks: this.#ledger.reservedBlocks,
      parties: this.#holdings.size,
      accounts: this.#ledger.accountCount,
    };
  }

  #freeBlocksFor(party: Party): number {
    const freeBlocks = this.#options.capacityBlocks - this.#blocks.size;
    if (this.#options.eviction === "pooled") return freeBlocks;
    return Math.min(freeBlocks, this.#ledger.roomBlocks(party.accounts));
  }

  #holdingsUnder({ accounts }: Party): Holding<Payload>[] {
    const holdings = [...this.#holdings.values()];
    if (this.#options.eviction === "pooled") return holdings;
    return holdings.filter(({ accountPath }) =>
      accounts.every(({ id }, level) => accountPath[level] === id),
    );
  }

  #makeRoom(party: Party): boolean {
    if (this.#freeBlocksFor(party) > 0) return true;

    const isPooled = this.#options.eviction === "pooled";
    const candidates = isPooled ? this.#idle : this.#holdings.get(party.id)?.idle;
    const victim = candidates?.oldest() ?? (party === OPERATOR ? this.#oldestSurplus() : undefined);
    if (victim !== undefined) this.#drop(victim);
    return victim !== undefined;
  }

  /** Never inside a reserve, where hits may not depend on others. */
  #isCrowded(block: Block<Payload>): boolean {
    const { caps, blockCount } = block.holding;
    if (this.#options.eviction === "pooled" || caps.length === 0) return false;
    const publicBlocks = this.#holdings.get(OPERATOR.id)?.blockCount ?? 0;
    return this.#isSurplus(block) && this.#ledger.isCrowded(caps, blockCount, publicBlocks);
  }

  /** The party's older blocks go first, since they may continue this one. Its reserve stays. */
  #expireEarly(due: Block<Payload>): void {
    this.#crowded.remove(due);
    for (const block of idleUntil(due.holding.idle, due.idleSinceMs)) {
      if (!this.#isSurplus(block)) return;
      this.#drop(block);
      if (block === due) return;
    }
  }

  #oldestSurplus(): Block<Payload> | undefined {
    for (const block of this.#idle) if (this.#isSurplus(block)) return block;
    return undefined;
  }

  #isSurplus({ holding }: Block<Payload>): boolean {
    return this.#ledger.hasSurplus(holding.accountPath);
  }

  #holdingOf(party: Party): Holding<Payload> {
    let holding = this.#holdings.get(party.id);
    if (holding === undefined) {
      const accountPath = party.accounts.map((account) => account.id);
      holding = { partyId: party.id, accountPath, caps: [], idle: new IdleQueue(), blockCount: 0 };
      this.#holdings.set(party.id, holding);
    }
    return holding;
  }

  #drop(block: Block<Payload>): void {
    const { holding } = block;
    this.#leaveIdleQueues(block);
    this.#blocks.delete(block.key);
    this.#ledger.charge(holding.accountPath, -1);
    if (--holding.blockCount === 0) this.#holdings.delete(holding.partyId);
    this.#options.onDrop?.(block.payload);
  }

  #leaveIdleQueues(block: Block<Payload>): void {
    this.#idle.remove(block);
    this.#crowded.remove(block);
    block.holding.idle.remove(block);
  }
}

/** Oldest first. The caller takes each block out of the queue, or stops. */
function* idleUntil<Payload>(
  queue: IdleQueue<Block<Payload>>,
  latestMs: number,
): Generator<Block<Payload>> {
  for (let block = queue.oldest(); block !== undefined; block = queue.oldest()) {
    if (block.idleSinceMs > latestMs) return;
    yield block;
  }
}
