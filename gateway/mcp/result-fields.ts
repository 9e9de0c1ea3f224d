import type { CallToolResult } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { Limits } from "../../proto/config/limits.ts";
import { parseJson } from "../../proto/support/json.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { Label } from "../guards/labels/label.ts";
import { fieldIn, type KeptFields, keptFieldSchema, type Slot } from "../guards/release/queries.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { digestOf, type Found, type RecordKey, Records } from "../state/records/records.ts";
import type { Revocations } from "../state/revocations.ts";
import type { Holder } from "./handles/handles.ts";
import { textOfResult } from "./handles/resolution.ts";
import { isPurged, type PurgeStamp, purgeStampSchema } from "./purge-stamp.ts";

const recordSchema = z.record(z.string(), keptFieldSchema.extend({ stamp: purgeStampSchema }));

type FieldRecord = z.output<typeof recordSchema>;

/** The fields that queries take from dispatched results, in one record for each session. */
export class ResultFields {
  readonly #records: Records<FieldRecord>;
  readonly #limits: Limits;

  constructor(store: RecordStore | undefined, limits: Limits, clock: Clock) {
    const room = { maxCount: limits.maxSessionsPerUser, whenFull: "evict" } as const;
    this.#records = new Records(store, { name: "fields", schema: recordSchema, room }, clock);
    this.#limits = limits;
  }

  async of(holder: Holder, revocations: Revocations): Promise<KeptFields> {
    const found = await this.#records.read(keyOf(holder));
    return Object.fromEntries(usableIn(found, holder, revocations));
  }

  async keep(
    holder: Holder,
    slots: readonly Slot[],
    result: CallToolResult,
    { label, stamp, revocations }: { label: Label; stamp: PurgeStamp; revocations: Revocations },
  ): Promise<void> {
    const text = textOfResult(result)?.trim();
    const added = (result.isError ? [] : slots).flatMap((slot) => {
      const parsed = parseJson(text ?? "");
      const whole = slot.path ? (result.structuredContent ?? parsed) : (parsed ?? text);
      const field = fieldIn(whole, label, slot);
      return field ? [[slot.key, { ...field, stamp }] as const] : [];
    });
    if (added.length === 0) return;
    await this.#change(holder, revocations, (kept) => [...kept, ...added]);
  }

  /** A run that fails to give a value must not leave an earlier run's to be taken for its own. */
  async forgetReleased(
    holder: Holder,
    slots: readonly Slot[],
    revocations: Revocations,
  ): Promise<void> {
    const keys = slots.filter(({ release }) => release).map(({ key }) => key);
    if (keys.length === 0) return;
    await this.#change(holder, revocations, (kept) => kept.filter(([key]) => !keys.includes(key)));
  }

  deletePurged(tenant: string, revocations: Revocations): Promise<void> {
    return this.#records.removeWhere(ownerOf(tenant), (fields) =>
      Object.values(fields).some(({ stamp }) => isPurged(revocations, tenant, stamp)),
    );
  }

  async #change(
    holder: Holder,
    revocations: Revocations,
    change: (kept: Entry[]) => Entry[],
  ): Promise<void> {
    await this.#records.update(keyOf(holder), (found) => ({
      value: Object.fromEntries(change(usableIn(found, holder, revocations))),
      expiresAtMs: CALENDAR.nowMs() + this.#limits.sessionTtlMs,
    }));
  }
}

type Entry = readonly [string, FieldRecord[string]];

/** They are kept by tenant, so that a purge can find them. */
function ownerOf(tenant: string): string {
  return digestOf("tenant", tenant);
}

function keyOf({ tenant, session: { owner, id, endUser } }: Holder): RecordKey {
  return { owner: ownerOf(tenant), id: digestOf("fields", owner, id, endUser) };
}

/** A record that was rolled back may hold a result that a later one has replaced. */
function usableIn(
  { value = {}, isSuspect }: Found<FieldRecord>,
  { tenant }: Holder,
  revocations: Revocations,
): Entry[] {
  if (isSuspect) return [];
  return Object.entries(value).filter(([, { stamp }]) => !isPurged(revocations, tenant, stamp));
}
