import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Clock } from "../../core/clock.ts";
import { Turns } from "../../core/turns.ts";
import type { LeasedState } from "../leased-state.ts";
import type { RecordStore } from "../records/record-store.ts";
import {
  digestOf,
  type Found,
  NEVER_MS,
  type RecordKey,
  Records,
  type Stored,
  unavailable,
} from "../records/records.ts";
import type { Revocations } from "../revocations.ts";
import { type Position, PrefixJournal } from "./prefix-journal.ts";
import { purgeOf, type StoredPrefix, storedPrefixSchema } from "./stored-prefix.ts";

/** The folder's reads share Node's four threads with the lease, which must not wait behind them. */
const READS_AT_ONCE = 8;
/** Makes good a change whose gateway died before it could write the journal. */
const FULL_READ_INTERVAL_MS = 3_600_000;
const MAX_REMEMBERED_REMOVALS = 65_536;
/** Between batches, the gateway follows other tenants' changes. */
const ERASURES_AT_ONCE = 100;
const MAX_TENANTS = 100_000;
const TENANTS = digestOf();

const tenantSchema = z.object({ tenant: z.string(), wideRevision: z.int() });

/** One prefix's record, as this gateway last read it. */
export interface Entry {
  readonly key: RecordKey;
  readonly stored: StoredPrefix;
  /** False if the store may have lost its deletion or its purge, and no gateway knows better. */
  readonly isTrusted: boolean;
  isPurged: boolean;
}

export interface TenantEntries {
  readonly entries: Map<string, Entry>;
  /** Of the last purge that took one of its tenant-wide prefixes. */
  wideRevision: number;
}

export interface MirrorOptions {
  readonly store: RecordStore | undefined;
  readonly state: Pick<LeasedState, "current">;
  readonly maxPerTenant: number;
  readonly clock: Clock;
  /** `entry` is absent if the record has gone. */
  onChange(id: string, entry: Entry | undefined): void;
  onDamage(): void;
}

/** This gateway's copy of every stored prefix. */
export class PrefixMirror {
  readonly tenants = new Map<string, TenantEntries>();
  readonly #entries = new Map<string, Entry>();
  readonly #options: MirrorOptions;
  readonly #records: Records<StoredPrefix>;
  /** One for each tenant that has ever registered, since a store cannot list its groups. */
  readonly #tenantRecords: Records<z.output<typeof tenantSchema>>;
  readonly #journal: PrefixJournal;
  /** An old reading of a record must never follow a new one. */
  readonly #turns = new Turns();
  readonly #writes = new Turns();
  /** The writes that this gateway has seen undone, in case a restored store brings them back. */
  readonly #removed = new LRUCache<string, true>({
    maxSize: MAX_REMEMBERED_REMOVALS,
    sizeCalculation: () => 1,
  });
  #position: Position | undefined;
  #lastFullRead: { atMs: number; generation: string | undefined } | undefined;
  #revocations: Revocations | undefined;

  constructor(options: MirrorOptions) {
    const { store, clock, maxPerTenant } = options;
    const roomFor = (maxCount: number) => ({ maxCount, whenFull: "refuse" }) as const;
    const prefixes = { name: "prefixes", schema: storedPrefixSchema, room: roomFor(maxPerTenant) };
    const tenants = { name: "prefix-tenants", schema: tenantSchema, room: roomFor(MAX_TENANTS) };
    this.#options = options;
    this.#records = new Records(store, prefixes, clock);
    this.#tenantRecords = new Records(store, tenants, clock);
    this.#journal = new PrefixJournal(store, clock);
  }

  get isLoaded(): boolean {
    return this.#lastFullRead !== undefined;
  }

  /** Reads what other gateways have changed. While nothing has, that is one small record. */
  async follow(signal: AbortSignal): Promise<void> {
    const { generation } = await this.revocations();
    await this.#journal.flush();
    const { position, keys } = await this.#journal.since(this.#position);
    const [last, nowMs] = [this.#lastFullRead, this.#options.clock.nowMs()];
    const isRecent = last !== undefined && nowMs - last.atMs < FULL_READ_INTERVAL_MS;
    const isEnough = keys !== undefined && isRecent && last.generation === generation;
    const wanted = isEnough ? keys : await this.#allKeys();
    for (let start = 0; start < wanted.length; start += READS_AT_ONCE) {
      signal.throwIfAborted();
      await Promise.all(wanted.slice(start, start + READS_AT_ONCE).map((key) => this.read(key)));
    }
    if (!isEnough) this.#lastFullRead = { atMs: nowMs, generation };
    this.#position = position;
  }

  async revocations(): Promise<Revocations> {
    const revocations = await this.#options.state.current();
    if (revocations === undefined) throw unavailable();
    this.markPurged(revocations);
    return revocations;
  }

  /** It does not wait, so that a request can call it before it is given an audience. */
  markPurged(revocations: Revocations): void {
    if (revocations === this.#revocations) return;
    if (revocations.revision < (this.#revocations?.revision ?? 0)) return;
    this.#revocations = revocations;
    for (const tenant of revocations.purges.keys()) {
      for (const entry of this.tenants.get(tenant)?.entries.values() ?? []) this.#mark(entry);
    }
  }

  /** Erases some of the records that purges have covered. True if that was all of them. */
  async erasePurged(signal: AbortSignal): Promise<boolean> {
    const purged = [...this.#entries.values()].filter(({ isPurged }) => isPurged);
    const batch = purged.slice(0, ERASURES_AT_ONCE);
    for (const tenant of new Set(batch.map(({ stored }) => stored.tenant))) {
      await this.#keepTenant(tenant);
    }
    for (const { key, stored } of batch) {
      signal.throwIfAborted();
      await this.#update(key, ({ value }) =>
        value?.writeId === stored.writeId ? erased(stored) : undefined,
      );
    }
    await this.#journal.flush();
    return batch.length === purged.length;
  }

  /** A key with no id stands for the tenant's own record. */
  async read(key: RecordKey): Promise<void> {
    if (key.id !== "") return this.#update(key, () => undefined);
    const { value } = await this.#tenantRecords.read({ owner: TENANTS, id: key.owner });
    if (value === undefined) return;
    const own = this.#tenantOf(value.tenant);
    own.wideRevision = Math.max(own.wideRevision, value.wideRevision);
  }

  /** Of two gateways that write one key at once, the later prevails on both. */
  put(key: RecordKey, value: StoredPrefix): Promise<void> {
    return this.#write(key, async () => {
      await this.#keepTenant(value.tenant);
      await this.#update(key, () => ({ value, expiresAtMs: NEVER_MS }));
    });
  }

  remove(key: RecordKey): Promise<void> {
    return this.#write(key, () => this.#update(key, ({ value }) => value && erased(value)));
  }

  /** A tenant writes one record at a time, so that it can fill neither the disk's queue nor the journal. */
  #write(key: RecordKey, write: () => Promise<void>): Promise<void> {
    return this.#writes.take(key.owner, async () => {
      await write();
      // Also where nothing was written, since this may repeat a call that failed after its write.
      this.#journal.note(key);
      await this.#journal.flush();
    });
  }

  async #allKeys(): Promise<RecordKey[]> {
    const keys = new Map([...this.#entries].map(([id, { key }]) => [id, key]));
    const owners = await this.#tenantRecords.ids(TENANTS);
    for (const owner of owners) {
      for (const id of await this.#records.ids(owner)) keys.set(id, { owner, id });
    }
    return [...owners.map((owner) => ({ owner, id: "" })), ...keys.values()];
  }

  async #keepTenant(tenant: string): Promise<void> {
    const { wideRevision } = this.#tenantOf(tenant);
    const owner = digestOf(tenant);
    await this.#tenantRecords.update({ owner: TENANTS, id: owner }, ({ value }) => {
      if (value !== undefined && value.wideRevision >= wideRevision) return undefined;
      this.#journal.note({ owner, id: "" });
      return { value: { tenant, wideRevision }, expiresAtMs: NEVER_MS };
    });
  }

  /** Reads one record, makes the change or else any repair that it needs, and keeps the outcome. */
  #update(
    key: RecordKey,
    change: (found: Found<StoredPrefix>) => Stored<StoredPrefix> | undefined,
  ): Promise<void> {
    return this.#turns.take(key.id, async () => {
      const { generation } = await this.revocations();
      let outcome: Found<StoredPrefix> = { isSuspect: false };
      let isWritten = false;
      try {
        await this.#records.update(key, (found) => {
          const next = change(found) ?? this.#repair(key, found, generation);
          isWritten = next !== undefined;
          const value = next?.expiresAtMs === NEVER_MS ? next.value : undefined;
          outcome = next ? { value, isSuspect: false } : found;
          return next;
        });
      } finally {
        // A write whose answer was lost may have been made.
        if (isWritten) this.#journal.note(key);
      }
      this.#keep(key, outcome, generation);
    });
  }

  /** After the store's restart or restoration, a gateway that was running knows which records stand. */
  #repair(
    { id }: RecordKey,
    { value, isSuspect }: Found<StoredPrefix>,
    generation: string | undefined,
  ): Stored<StoredPrefix> | undefined {
    if (value === undefined) return undefined;
    if (!isSuspect && value.generation === generation) {
      return this.#removed.has(value.writeId) ? erased(value) : undefined;
    }
    const known = this.#entries.get(id);
    const isKnown = known?.stored.writeId === value.writeId;
    // Without a generation there was no purge to lose.
    const isVouchedFor = isKnown
      ? known.isTrusted && !known.isPurged
      : !isSuspect && value.generation === undefined;
    return isVouchedFor ? { value: { ...value, generation }, expiresAtMs: NEVER_MS } : undefined;
  }

  #keep(key: RecordKey, { value, isSuspect }: Found<StoredPrefix>, generation?: string): void {
    const known = this.#entries.get(key.id);
    const isTrusted = !isSuspect && value?.generation === generation;
    const isSameWrite = known?.stored.writeId === value?.writeId;
    if (value === undefined && isSuspect) this.#options.onDamage();
    if (isSameWrite && (known === undefined || known.isTrusted === isTrusted)) return;

    if (known && !isSameWrite) this.#removed.set(known.stored.writeId, true);
    if (known) this.tenants.get(known.stored.tenant)?.entries.delete(key.id);
    const isPurged = isSameWrite && known?.isPurged === true;
    const entry = value && { key, stored: value, isTrusted, isPurged };
    if (entry === undefined) this.#entries.delete(key.id);
    else {
      this.#entries.set(key.id, entry);
      this.#tenantOf(entry.stored.tenant).entries.set(key.id, entry);
      this.#mark(entry);
    }
    this.#options.onChange(key.id, entry);
  }

  #mark(entry: Entry): void {
    const revision = this.#revocations && purgeOf(entry.stored, this.#revocations);
    if (revision === undefined || entry.isPurged) return;
    entry.isPurged = true;
    const own = this.#tenantOf(entry.stored.tenant);
    if (entry.stored.reach === "tenant") own.wideRevision = Math.max(own.wideRevision, revision);
  }

  #tenantOf(tenant: string): TenantEntries {
    const own = this.tenants.get(tenant) ?? { entries: new Map(), wideRevision: 0 };
    this.tenants.set(tenant, own);
    return own;
  }
}

/** A removal could take a later write with it. This loses to one, holds no text, and has expired. */
function erased(stored: StoredPrefix): Stored<StoredPrefix> {
  return { value: { ...stored, encrypted: "" }, expiresAtMs: 0 };
}
