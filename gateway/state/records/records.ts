import { hash } from "node:crypto";
import { z } from "zod";
import { encodeFields, type Field } from "../../../kvcache/derive.ts";
import { CALENDAR } from "../../core/calendar.ts";
import { type Clock, sleep } from "../../core/clock.ts";
import { within } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import { Turns } from "../../core/turns.ts";
import { unwrap, wrap } from "../envelope.ts";
import { type Group, RECORDS_FORMAT, type RecordStore, type Room } from "./record-store.ts";

/** For one reading, or one change with its wait and its retries. A busy disk can take seconds. */
const DEADLINE_MS = 8000;
const CONFLICT_PAUSE_MS = 5;

/** For a record that does not expire. A file can have this date. */
export const NEVER_MS = Date.UTC(2200, 0);

const storedSchema = z.object({ expiresAtMs: z.number(), value: z.unknown() });

export interface RecordKind<Value> {
  readonly name: string;
  readonly schema: z.ZodType<Value>;
  readonly room: Room;
}

/** Both parts come from `digestOf`. */
export interface RecordKey {
  readonly owner: string;
  readonly id: string;
}

export interface Stored<Value> {
  readonly value: Value;
  /** On the calendar's clock. */
  readonly expiresAtMs: number;
}

export interface Found<Value> extends Partial<Stored<Value>> {
  /** It is damaged, or was copied, restored or failed over, and so may lack later changes. */
  readonly isSuspect: boolean;
}

/** Gives what to store, or nothing to leave the record as it is. It may be asked several times. */
export type Change<Value> = (found: Found<Value>) => Stored<Value> | undefined;

/** Stands for names in a key. It takes no secret, so that records outlast a rotation. */
export function digestOf(...names: Field[]): string {
  return hash("sha256", encodeFields(names), "hex").slice(0, 32);
}

/** The records of one kind. Any failure of the store is thrown as `state_unavailable`. */
export class Records<Value> {
  readonly #store: RecordStore | undefined;
  readonly #kind: RecordKind<Value>;
  readonly #clock: Clock;
  readonly #changes = new Turns();

  constructor(store: RecordStore | undefined, kind: RecordKind<Value>, clock: Clock) {
    this.#store = store;
    this.#kind = kind;
    this.#clock = clock;
  }

  read(key: RecordKey): Promise<Found<Value>> {
    return this.#using(async (store) => (await this.#fetch(store, key)).found);
  }

  /** Changes one record atomically, across gateways. Resolves with the value that it then has. */
  update(key: RecordKey, change: Change<Value>): Promise<Value | undefined> {
    const deadlineMs = this.#clock.nowMs() + DEADLINE_MS;
    const attempts = async (store: RecordStore): Promise<Value | undefined> => {
      while (this.#clock.nowMs() < deadlineMs) {
        const { head, found } = await this.#fetch(store, key);
        const next = change(found);
        if (next === undefined) return found.value;
        if (await this.#put(store, key, head, next)) return next.value;
        await sleep(this.#clock, CONFLICT_PAUSE_MS * (1 + Math.random()));
      }
      throw unavailable();
    };
    return this.#using((store) => this.#changes.take(key.owner + key.id, () => attempts(store)));
  }

  /** Those of the owner's records whose ids start with `prefix`. */
  async all(owner: string, prefix = ""): Promise<{ id: string; found: Found<Value> }[]> {
    const all = [];
    for (const id of await this.ids(owner)) {
      if (id.startsWith(prefix)) all.push({ id, found: await this.read({ owner, id }) });
    }
    return all;
  }

  /** It also removes any that are damaged or have expired. */
  async removeWhere(owner: string, isUnwanted: (value: Value) => boolean): Promise<void> {
    for (const id of await this.ids(owner)) {
      const { value } = await this.read({ owner, id });
      if (value !== undefined && !isUnwanted(value)) continue;
      await this.#using((store) => store.remove(this.#groupOf(owner), id));
    }
  }

  ids(owner: string): Promise<string[]> {
    return this.#using((store) => store.ids(this.#groupOf(owner)));
  }

  async #fetch(store: RecordStore, key: RecordKey): Promise<{ head: string; found: Found<Value> }> {
    const reading = store.get(this.#groupOf(key.owner), key.id);
    const { head, stamp, text } = await within(DEADLINE_MS, reading, this.#clock);
    if (text === undefined) return { head, found: { isSuspect: false } };

    const { version, record, isInPlace } = unwrap(text, stamp);
    // A later release's record must not be taken for damage and replaced.
    if (version > RECORDS_FORMAT) throw unavailable();
    const stored = storedSchema.safeParse(record).data;
    const value = this.#kind.schema.safeParse(stored?.value).data;
    if (stored === undefined || value === undefined) return { head, found: { isSuspect: true } };
    const { expiresAtMs } = stored;
    const isSuspect = !isInPlace;
    return {
      head,
      found:
        expiresAtMs > CALENDAR.nowMs() ? { value, expiresAtMs, isSuspect } : { isSuspect: false },
    };
  }

  async #put(
    store: RecordStore,
    { owner, id }: RecordKey,
    expectedHead: string,
    { value, expiresAtMs }: Stored<Value>,
  ): Promise<boolean> {
    const { name, room } = this.#kind;
    const textFor = (stamp: string): string => wrap({ expiresAtMs, value }, RECORDS_FORMAT, stamp);
    const writing = store.put(this.#groupOf(owner), id, {
      expectedHead,
      textFor,
      expiresAtMs,
      room,
    });
    const outcome = await within(DEADLINE_MS, writing, this.#clock);
    if (outcome !== "full") return outcome === "written";
    const rule = `${name}_full`;
    throw new GatewayError("too_many_requests", `There is no room for more ${name}.`, { rule });
  }

  async #using<Result>(work: (store: RecordStore) => Promise<Result>): Promise<Result> {
    if (this.#store === undefined) throw unavailable();
    try {
      return await within(DEADLINE_MS, work(this.#store), this.#clock);
    } catch (error) {
      throw error instanceof GatewayError ? error : unavailable();
    }
  }

  #groupOf(owner: string): Group {
    return { kind: this.#kind.name, owner };
  }
}

export function unavailable(): GatewayError {
  return new GatewayError("state_unavailable", "The state store cannot be read or written now.", {
    rule: "state_unavailable",
  });
}
