import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { endUserKeyOf, isPerEndUser, type SessionName } from "../sessions/session-name.ts";
import { accessSchema, type Place, wholeStore } from "./places.ts";

const MAX_OPEN_READS = 64;

const openReadSchema = accessSchema.extend({ callId: z.string().optional() });

export type OpenRead = z.output<typeof openReadSchema>;

/**
 * Each session's reads that a runtime was given and has not been seen to finish. One may run after
 * another session's write, and its result may come back in a summary, where no request shows it.
 */
export class OpenReads {
  readonly #records: Records<OpenRead[]>;
  readonly #limits: Limits;

  constructor(store: RecordStore | undefined, limits: Limits, clock: Clock) {
    const room = { maxCount: limits.maxSessionsPerUser, whenFull: "evict" } as const;
    const schema = z.array(openReadSchema);
    this.#records = new Records(store, { name: "reads", schema, room }, clock);
    this.#limits = limits;
  }

  /** A record that may lack some is taken to hold a read of all of `stores`. */
  async of(session: SessionName, stores: readonly string[]): Promise<OpenRead[]> {
    return readsIn(await this.#records.read(keyOf(session)), stores);
  }

  /** It also drops those that `shownIds` names, whose labels the session must already have. */
  async add(
    session: SessionName,
    stores: readonly string[],
    added: OpenRead,
    shownIds: ReadonlySet<string>,
  ): Promise<void> {
    await this.#records.update(keyOf(session), (found) => {
      const open = readsIn(found, stores).filter(({ callId }) => !callId || !shownIds.has(callId));
      const all = [...open, added];
      const value = all.length > MAX_OPEN_READS ? [widened(all)] : all;
      return { value, expiresAtMs: CALENDAR.nowMs() + this.#limits.sessionTtlMs };
    });
  }
}

function keyOf(session: SessionName): RecordKey {
  const shared = { owner: session.owner, id: session.parentId ?? session.id };
  return isPerEndUser(session) ? endUserKeyOf(shared, session.endUser) : shared;
}

function readsIn(found: Found<OpenRead[]>, stores: readonly string[]): OpenRead[] {
  const { value = [], isSuspect } = found;
  return isSuspect ? [...value, { reads: stores.map(wholeStore), writes: [] }] : value;
}

/** One read that stands for them all, and is never finished. */
function widened(all: readonly OpenRead[]): OpenRead {
  const storesOf = (places: Place[]): Place[] =>
    [...new Set(places.map(({ store }) => store))].map(wholeStore);
  return {
    reads: storesOf(all.flatMap(({ reads }) => reads)),
    writes: storesOf(all.flatMap(({ writes }) => writes)),
  };
}
