import type { CallToolResult } from "@modelcontextprotocol/server";
import { z } from "zod";
import type { Limits } from "../../proto/config/limits.ts";
import { parseJson } from "../../proto/support/json.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { Label } from "../guards/labels/label.ts";
import { fieldIn, type KeptFields, keptFieldSchema, type Slot } from "../guards/release/queries.ts";
import { endUserKeyOf, type SessionName } from "../guards/sessions/session-name.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../state/records/records.ts";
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

  async of({ tenant, session }: Holder, revocations: Revocations): Promise<KeptFields> {
    const all = Object.entries(usableIn(await this.#records.read(keyOf(session))));
    return Object.fromEntries(all.filter(([, { stamp }]) => !isPurged(revocations, tenant, stamp)));
  }

  async keep(
    session: SessionName,
    slots: readonly Slot[],
    result: CallToolResult,
    { label, stamp }: { label: Label; stamp: PurgeStamp },
  ): Promise<void> {
    const text = textOfResult(result)?.trim();
    const added = (result.isError ? [] : slots).flatMap((slot) => {
      const parsed = parseJson(text ?? "");
      const whole = slot.path ? (result.structuredContent ?? parsed) : (parsed ?? text);
      const field = fieldIn(whole, label, slot);
      return field ? [[slot.key, { ...field, stamp }] as const] : [];
    });
    if (added.length === 0) return;
    await this.#change(session, (kept) => [...kept, ...added]);
  }

  /** A run that fails to give a value must not leave an earlier run's to be taken for its own. */
  async forgetReleased(session: SessionName, slots: readonly Slot[]): Promise<void> {
    const keys = slots.filter(({ release }) => release).map(({ key }) => key);
    if (keys.length === 0) return;
    await this.#change(session, (kept) => kept.filter(([key]) => !keys.includes(key)));
  }

  async #change(session: SessionName, change: (kept: Entry[]) => Entry[]): Promise<void> {
    await this.#records.update(keyOf(session), (found) => ({
      value: Object.fromEntries(change(Object.entries(usableIn(found)))),
      expiresAtMs: CALENDAR.nowMs() + this.#limits.sessionTtlMs,
    }));
  }
}

type Entry = readonly [string, FieldRecord[string]];

function keyOf(session: SessionName): RecordKey {
  return endUserKeyOf(session, session.endUser);
}

/** A record that was rolled back may hold a result that a later one has replaced. */
function usableIn({ value = {}, isSuspect }: Found<FieldRecord>): FieldRecord {
  return isSuspect ? {} : value;
}
