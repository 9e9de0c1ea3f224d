import { CALENDAR, SETTLING_MS } from "../../core/calendar.ts";
import type { Reading } from "../envelope.ts";

export const RECORDS_FORMAT = 1;

/** Records of one kind and one owner, which share a bound. Both names are safe in a path. */
export interface Group {
  readonly kind: string;
  readonly owner: string;
}

/** What one group may hold. It is checked when a record is added. */
export interface Room {
  readonly maxCount: number;
  readonly maxBytes?: number;
  /** `evict` drops the records that would expire first. */
  readonly whenFull: "evict" | "refuse";
}

export interface RecordWrite {
  readonly expectedHead: string;
  readonly textFor: (stamp: string) => string;
  readonly expiresAtMs: number;
  readonly room: Room;
}

export type WriteOutcome = "written" | "conflict" | "full";

/** Texts by key that expire, which several gateways may read and replace. */
export interface RecordStore {
  get(group: Group, id: string): Promise<Reading>;
  put(group: Group, id: string, write: RecordWrite): Promise<WriteOutcome>;
  ids(group: Group): Promise<string[]>;
  remove(group: Group, id: string): Promise<void>;
}

/** Deletes expired records now and then, but only while the calendar is beyond doubt. */
export function startSweeps(sweep: () => Promise<void>): NodeJS.Timeout {
  return setInterval(() => CALENDAR.isSettled && sweep().catch(() => {}), SETTLING_MS).unref();
}
