import { z } from "zod";
import { parseJson } from "../../proto/support/json.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { Bulletin } from "../state/bulletin.ts";
import { BestEffortRecords } from "../state/records/best-effort.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { digestOf, type RecordKey, Records } from "../state/records/records.ts";
import { BLANK_RECORD, covers, type LeakRecord, leakRecordSchema } from "./leak-record.ts";

const TOPIC = "leaks";
const DAY_MS = 86_400_000;
/** Counted from the last day on which any gateway had the replica. */
const LIFETIME_MS = 90 * DAY_MS;

const KIND = {
  name: "leaks",
  schema: leakRecordSchema,
  room: { maxCount: 1, whenFull: "evict" },
} as const;

const messageSchema = z.object({ id: z.string(), record: leakRecordSchema });

/** One gateway's copy of a replica's record. */
export interface Copy {
  readonly record: LeakRecord;
  merge(record: LeakRecord): void;
}

/** Carries leak records between gateways: at once by the bulletin, and surely through the store. */
export class HistoryStore {
  readonly #records: BestEffortRecords<LeakRecord>;
  readonly #bulletin: Bulletin | undefined;
  #isListening = false;
  readonly #copyOf: (replicaName: string) => Copy | undefined;

  constructor(
    records: RecordStore,
    bulletin: Bulletin | undefined,
    copyOf: (replicaName: string) => Copy | undefined,
    clock: Clock,
  ) {
    this.#records = new BestEffortRecords(records, KIND, clock);
    this.#bulletin = bulletin;
    this.#copyOf = copyOf;
  }

  /** Gives the copy and the store what the other has, which also restores a record that was lost. */
  async exchange(replicaName: string, copy: Copy): Promise<void> {
    if (!this.#isListening) this.#bulletin?.listen(TOPIC, (text) => this.#hear(text));
    this.#isListening = true;
    await this.#records.update(keyOf(replicaName), (found) => {
      const expiresAtMs = CALENDAR.nowMs() + LIFETIME_MS;
      const stored = found.value ?? BLANK_RECORD;
      copy.merge(stored);
      const isAging = expiresAtMs - (found.expiresAtMs ?? expiresAtMs) > DAY_MS;
      const isBehind = !covers(stored, copy.record);
      return isAging || isBehind ? { value: copy.record, expiresAtMs } : undefined;
    });
  }

  /** For a change that this gateway has made. */
  publish(replicaName: string, copy: Copy): Promise<void> {
    this.#bulletin?.post(TOPIC, JSON.stringify({ id: replicaName, record: copy.record }));
    return this.exchange(replicaName, copy);
  }

  close(): Promise<void> {
    this.#isListening = true;
    return this.#records.close();
  }

  #hear(text: string): void {
    const message = messageSchema.safeParse(parseJson(text)).data;
    if (message) this.#copyOf(message.id)?.merge(message.record);
  }
}

/** What gateways have stored of a replica, which is nothing if the store cannot be read. */
export async function readLeakRecord(
  store: RecordStore,
  replicaName: string,
  clock: Clock,
): Promise<LeakRecord> {
  const found = await new Records(store, KIND, clock)
    .read(keyOf(replicaName))
    .catch(() => undefined);
  return found?.value ?? BLANK_RECORD;
}

function keyOf(replicaName: string): RecordKey {
  return { owner: digestOf("replica", replicaName), id: "record" };
}
