import { randomUUID } from "node:crypto";
import { LRUCache } from "lru-cache";
import type { Limits } from "../../../proto/config/limits.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import {
  digestOf,
  type Found,
  NEVER_MS,
  type RecordKey,
  Records,
  type Stored,
} from "../../state/records/records.ts";
import type { Witness } from "../../state/witness.ts";
import { join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { type Place, wholeStore } from "./places.ts";
import { type StoreRecord, storeRecordSchema, wholeLabelOf, withWrite } from "./store-record.ts";

/** Only the config names stores, so no caller can use these up. */
const ROOM = { maxCount: 10_000, whenFull: "refuse" } as const;
const MAX_REMEMBERED_STORES = 100_000;

/** Whose stores these are. */
export interface StoreOwner {
  readonly tenant: string;
  /** What a store must be taken to hold, if its record is lost. */
  readonly worstLabel: () => Label;
}

type Version = Pick<StoreRecord, "lineage" | "revision">;
type RecordWitness = Pick<Witness, "hasSeen" | "noteSeen">;

/** A record for each of a tenant's stores. Its recorded labels only tighten, and like the files they never expire. */
export class WrittenLabels {
  readonly #records: Records<StoreRecord>;
  readonly #witness: RecordWitness;
  readonly #limits: Limits;
  readonly #latest = new LRUCache<string, Version>({
    maxSize: MAX_REMEMBERED_STORES,
    sizeCalculation: () => 1,
  });

  constructor(
    store: RecordStore | undefined,
    witness: RecordWitness,
    limits: Limits,
    clock: Clock,
  ) {
    const kind = { name: "writes", schema: storeRecordSchema, room: ROOM };
    this.#records = new Records(store, kind, clock);
    this.#witness = witness;
    this.#limits = limits;
  }

  /** Nothing for a store that nothing labelled was ever written to. */
  async read(owner: StoreOwner, store: string): Promise<StoreRecord | undefined> {
    const key = keyOf(owner.tenant, store);
    const found = await this.#records.read(key);
    // A write may have overtaken this reading, so it is judged again in turn with the writes.
    if (this.#isLost(key, found)) return this.add(owner, wholeStore(store), UNRESTRICTED);
    return this.#noted(key, found.value);
  }

  /** Resolves once every gateway would give `label` to a reader of `place`. */
  async add(owner: StoreOwner, place: Place, label: Label): Promise<StoreRecord | undefined> {
    const key = keyOf(owner.tenant, place.store);
    const record = await this.#records.update(key, (found) => {
      const isLost = this.#isLost(key, found);
      const stored = found.value ?? newRecord();
      const { assumed = UNRESTRICTED } = stored;
      const known = isLost ? { ...stored, assumed: join(assumed, owner.worstLabel()) } : stored;
      const next = withWrite(known, place, label);
      if (next === stored && !isLost) return undefined;
      if (next !== known) this.#checkSize(next);
      return this.#revised(key, next);
    });
    return this.#noted(key, record);
  }

  /** Drops what a loss has made it assume, and keeps every recorded label. False if there never was a record. */
  async vouch(tenant: string, store: string): Promise<boolean> {
    const key = keyOf(tenant, store);
    const record = await this.#records.update(key, (found) => {
      if (found.value?.assumed === undefined && !this.#isLost(key, found)) return undefined;
      return this.#revised(key, { ...(found.value ?? newRecord()), assumed: undefined });
    });
    return this.#noted(key, record) !== undefined;
  }

  #revised({ id }: RecordKey, record: StoreRecord): Stored<StoreRecord> {
    const revision = Math.max(record.revision, this.#latest.get(id)?.revision ?? 0) + 1;
    return { value: { ...record, revision }, expiresAtMs: NEVER_MS };
  }

  #isLost({ id }: RecordKey, { value, isSuspect }: Found<StoreRecord>): boolean {
    const latest = this.#latest.get(id);
    if (isSuspect) return true;
    if (value === undefined) return latest !== undefined || this.#witness.hasSeen(id);
    return !!latest && (latest.lineage !== value.lineage || latest.revision > value.revision);
  }

  #noted({ id }: RecordKey, record: StoreRecord | undefined): StoreRecord | undefined {
    if (record === undefined) return undefined;
    const { lineage, revision } = record;
    const latest = this.#latest.get(id);
    if (latest === undefined) this.#witness.noteSeen(id);
    if (revision > (latest?.revision ?? 0)) this.#latest.set(id, { lineage, revision });
    return record;
  }

  #checkSize(record: StoreRecord): void {
    const most = this.#limits.maxLabelNames;
    if (wholeLabelOf(record).sources.length <= most) return;
    const message = `A store may hold text from ${most} sources. (rule: too_many_sources)`;
    throw new GatewayError("flow_refused", message, { rule: "too_many_sources" });
  }
}

function keyOf(tenant: string, store: string): RecordKey {
  return { owner: digestOf("tenant", tenant), id: digestOf("store", tenant, store) };
}

function newRecord(): StoreRecord {
  return { lineage: randomUUID(), revision: 0, anywhere: UNRESTRICTED, groups: [] };
}
