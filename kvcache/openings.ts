import { type Digest, nextDigest, registeredKey, type Tokens } from "./block-keys.ts";
import { type Block, type BlockPool, OPERATOR, type Party } from "./block-pool.ts";
import type { AccountCap } from "./ledger.ts";
import type { Origin } from "./purge.ts";

/** The application that pays for an opening's new blocks. */
export interface Payer {
  readonly party: Party;
  readonly origin?: Origin;
  /** What all the openings of its tenant may take together. */
  readonly allowance: AccountCap;
}

/** Registered tokens. Only their whole blocks are shared. */
export interface Opening {
  /** Unique in the cache. Pinning it again replaces what it named. */
  readonly id: string;
  readonly audience: string;
  /** The wider audiences whose blocks it may borrow. */
  readonly within?: readonly string[];
  readonly tokens: Tokens;
  /** Absent on the operator's. */
  readonly payer?: Payer;
  /** For the operator's: whether to pin the start of one that does not fit. */
  readonly allowsPart?: boolean;
}

/** What pinning an opening would take now. It depends on no text that its audience cannot read. */
export interface Need {
  /** The blocks at its start that are pinned already. */
  readonly heldBlocks: number;
  readonly newBlocks: number;
  /** One of the operator's may still prove too long as it is pinned. */
  readonly fits: boolean;
}

/** A registered block, which one audience computed and narrower ones may borrow. */
interface Copy<Payload> {
  readonly block: Block<Payload>;
  readonly audience: string;
  readonly payer: Payer | undefined;
  audienceCount: number;
  /** The audience that computed it has let it go. Its borrowers read it until they have their own. */
  isOrphan: boolean;
}

/** One audience's use of a copy. */
interface Entry<Payload> {
  readonly digest: Digest;
  copy: Copy<Payload>;
  openingCount: number;
}

interface Pinned<Payload> {
  readonly audience: string;
  readonly origin: Origin | undefined;
  readonly entries: readonly Entry<Payload>[];
}

/**
 * The registered openings. They are never evicted, so a hit says nothing about who else used one. Each
 * audience has a table of its blocks by digest, which is a trie, since a digest covers all before it.
 */
export class Openings<Payload> {
  readonly #pool: BlockPool<Payload>;
  readonly #blockTokens: number;
  readonly #tables = new Map<string, Map<Digest, Entry<Payload>>>();
  readonly #pinned = new Map<string, Pinned<Payload>>();
  readonly #blocksByAllowance = new Map<string, number>();
  readonly #counts = { publicBlocks: 0, prefixBlocks: 0 };
  #serial = 0;

  constructor(pool: BlockPool<Payload>, blockTokens: number) {
    this.#pool = pool;
    this.#blockTokens = blockTokens;
  }

  /** The blocks that the operator pays for, and those that tenants do. */
  get counts(): Readonly<Record<"publicBlocks" | "prefixBlocks", number>> {
    return this.#counts;
  }

  /** The block that a reader in these audiences may use. */
  find(audiences: readonly string[], digest: Digest): Block<Payload> | undefined {
    for (const audience of audiences) {
      const entry = this.#tables.get(audience)?.get(digest);
      if (entry !== undefined) return entry.copy.block;
    }
    return undefined;
  }

  /** The copy that an opening may use without paying. */
  reusable({ audience, within = [] }: Opening, digest: Digest): Copy<Payload> | undefined {
    for (const each of [audience, ...within]) {
      const copy = this.#tables.get(each)?.get(digest)?.copy;
      if (copy?.isOrphan === false) return copy;
    }
    return undefined;
  }

  need(opening: Opening): Need {
    return this.#need(opening, this.#digestsOf(opening));
  }

  /** Whether there is room for all of one payer's openings, so that none is computed in vain. */
  fitTogether(openings: readonly Opening[]): boolean {
    const digests = new Set(openings.flatMap((opening) => this.#digestsOf(opening)));
    return openings[0] === undefined || this.#need(openings[0], [...digests]).fits;
  }

  /**
   * Pins an opening, and gives the tokens pinned. If it does not fit, that is undefined and nothing is
   * held under its id. `makePayload` is asked for each new block, and for none before `heldBlocks`.
   */
  pin(
    opening: Opening,
    nowMs: number,
    makePayload: (blockIndex: number) => Payload,
  ): number | undefined {
    const { id, audience, payer, allowsPart = false } = opening;
    this.#pool.expire(nowMs);
    const digests = this.#digestsOf(opening);
    const { fits, newBlocks } = this.#need(opening, digests);
    if (!fits) return void this.unpin(id, nowMs);
    if (payer !== undefined) this.#pool.clearFor(payer.party, newBlocks);

    const entries: Entry<Payload>[] = [];
    for (const [index, digest] of digests.entries()) {
      const copy = this.reusable(opening, digest) ?? this.#add(opening, () => makePayload(index));
      if (copy === undefined) break;
      entries.push(this.#enter(audience, digest, copy, nowMs));
    }
    this.unpin(id, nowMs);
    this.#pinned.set(id, { audience, origin: payer?.origin, entries });
    if (entries.length < digests.length && !allowsPart) return void this.unpin(id, nowMs);
    return entries.length * this.#blockTokens;
  }

  /** False too once a wider opening that it borrowed from has gone: it must be pinned again, and pay. */
  holds(id: string): boolean {
    return this.#pinned.get(id)?.entries.every(({ copy }) => !copy.isOrphan) ?? false;
  }

  /** Frees the blocks that no other opening uses, each as soon as no request does. */
  unpin(id: string, nowMs: number): void {
    const pinned = this.#pinned.get(id);
    if (pinned === undefined) return;
    this.#pinned.delete(id);
    const table = this.#tables.get(pinned.audience);
    for (const entry of pinned.entries) {
      if (--entry.openingCount > 0) continue;
      table?.delete(entry.digest);
      this.#leave(pinned.audience, entry.copy, nowMs);
    }
    if (table?.size === 0) this.#tables.delete(pinned.audience);
  }

  /** Unpins the openings that a purge covers, even those that only borrow, and any that use their blocks. */
  unpinPurged(): void {
    for (const [id, { origin }] of this.#pinned) if (this.#pool.isPurged(origin)) this.unpin(id, 0);
    this.unpinWhere(({ origin }) => this.#pool.isPurged(origin));
  }

  /** Unpins, newest first, each opening that has an application's block for which `mustGo` holds. */
  unpinWhere(mustGo: (block: Block<Payload>) => boolean): void {
    const hasOne = (entries: readonly Entry<Payload>[]): boolean =>
      entries.some(({ copy }) => copy.payer !== undefined && mustGo(copy.block));
    // Many openings can share a long start, so the tables are much quicker to search.
    const affected = [...this.#tables].filter(([, table]) => hasOne([...table.values()]));
    const audiences = new Set(affected.map(([audience]) => audience));
    for (const [id, { audience, entries }] of [...this.#pinned].reverse()) {
      // Its blocks are freed and never idle, so the time does not matter.
      if (audiences.has(audience) && hasOne(entries)) this.unpin(id, 0);
    }
  }

  #need(opening: Opening, digests: readonly Digest[]): Need {
    const isNew = digests.map((digest) => this.reusable(opening, digest) === undefined);
    const newBlocks = isNew.filter(Boolean).length;
    const heldBlocks = newBlocks === 0 ? digests.length : isNew.indexOf(true);
    const { payer } = opening;
    if (payer === undefined) {
      const { capacityBlocks, reservedBlocks } = this.#pool.stats();
      const spareBlocks = Math.max(0, capacityBlocks - reservedBlocks - this.#counts.publicBlocks);
      return { heldBlocks, newBlocks, fits: opening.allowsPart || newBlocks <= spareBlocks };
    }

    const { id, capBlocks } = payer.allowance;
    const allowedBlocks = capBlocks - (this.#blocksByAllowance.get(id) ?? 0);
    const hasRoom =
      newBlocks <= Math.max(0, allowedBlocks) && this.#pool.canClearFor(payer.party, newBlocks);
    const fits = hasRoom && !this.#pool.isPurged(payer.origin);
    return { heldBlocks, newBlocks, fits };
  }

  #digestsOf({ tokens }: Opening): Digest[] {
    const digests: Digest[] = [];
    for (let end = this.#blockTokens; end <= tokens.length; end += this.#blockTokens) {
      digests.push(nextDigest(digests.at(-1), tokens.slice(end - this.#blockTokens, end)));
    }
    return digests;
  }

  /** Each copy has a new key, so that no registration finds a block that another audience kept alive. */
  #add({ audience, payer }: Opening, makePayload: () => Payload): Copy<Payload> | undefined {
    const key = registeredKey(this.#serial++);
    const block = this.#pool.add(key, payer?.party ?? OPERATOR, makePayload, payer?.origin);
    if (block === undefined) return undefined;
    this.#counts[payer ? "prefixBlocks" : "publicBlocks"]++;
    this.#chargeAllowance(payer, 1);
    return { block, audience, payer, audienceCount: 0, isOrphan: false };
  }

  #enter(audience: string, digest: Digest, copy: Copy<Payload>, nowMs: number): Entry<Payload> {
    const table = this.#tables.get(audience) ?? new Map<Digest, Entry<Payload>>();
    this.#tables.set(audience, table);
    const earlier = table.get(digest);
    if (earlier?.copy !== copy) {
      copy.audienceCount++;
      if (earlier !== undefined) this.#leave(audience, earlier.copy, nowMs);
    }
    // One new copy takes an orphan's place in all of the audience's openings.
    const entry = earlier ?? { digest, copy, openingCount: 0 };
    entry.copy = copy;
    entry.openingCount++;
    table.set(digest, entry);
    return entry;
  }

  #leave(audience: string, copy: Copy<Payload>, nowMs: number): void {
    if (copy.audience === audience) {
      copy.isOrphan = true;
      this.#chargeAllowance(copy.payer, -1);
    }
    if (--copy.audienceCount > 0) return;
    this.#counts[copy.payer ? "prefixBlocks" : "publicBlocks"]--;
    this.#pool.discard(copy.block, nowMs);
  }

  #chargeAllowance(payer: Payer | undefined, blocks: number): void {
    if (payer === undefined) return;
    const { id } = payer.allowance;
    const total = (this.#blocksByAllowance.get(id) ?? 0) + blocks;
    if (total === 0) this.#blocksByAllowance.delete(id);
    else this.#blocksByAllowance.set(id, total);
  }
}
