import { z } from "zod";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import { covers, join, type Label, storedLabelSchema } from "../guards/labels/label.ts";
import { countsSchema, coversCounts, highestOf } from "../guards/sessions/counts.ts";
import type { Session } from "../guards/sessions/session-labels.ts";
import { END_USER_ROOM, endUserKeyOf, SESSION_SOURCES } from "../guards/sessions/session-name.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../state/records/records.ts";

const MAX_ENTRIES = 100;
/** A session's time is brought up to date once it is this share of the window behind. */
const SHARE_BEFORE_RENEWAL = 1 / 24;
/** The entry that stands for those there was no room for. */
const OTHERS = "others";

const entrySchema = z.object({
  id: z.string(),
  endUser: z.string().optional(),
  from: z.enum(SESSION_SOURCES).optional(),
  label: storedLabelSchema,
  counts: countsSchema.optional(),
  rootId: z.string().optional(),
  seenAtMs: z.number(),
  /** A model has been prompted in it, and so may be shown what any connection is given. */
  hasModel: z.boolean(),
});

const recordSchema = z.object({ entries: z.array(entrySchema), lostAtMs: z.number().optional() });

export type LiveSession = z.output<typeof entrySchema>;
type LiveRecord = z.output<typeof recordSchema>;

export interface Live {
  readonly sessions: readonly LiveSession[];
  /** Some may be missing from them. */
  readonly isIncomplete: boolean;
}

export interface LiveSettings {
  readonly liveSessionMs: number;
  readonly sessionTtlMs: number;
}

/**
 * Each user's recent sessions and their labels, for connections that do not say which they serve.
 * An end user's are also in a record of their own, which other end users cannot fill.
 */
export class LiveSessions {
  readonly #records: Records<LiveRecord>;
  readonly #settings: () => LiveSettings;

  constructor(store: RecordStore | undefined, clock: Clock, settings: () => LiveSettings) {
    const room = { maxCount: END_USER_ROOM, whenFull: "evict" } as const;
    this.#records = new Records(
      store,
      { name: "live-sessions", schema: recordSchema, room },
      clock,
    );
    this.#settings = settings;
  }

  /** `isContinuation` says that the session has been noted before, so that the record must be there. */
  async note(
    session: Session,
    options: { hasModel?: boolean; isContinuation?: boolean },
  ): Promise<Live> {
    const { owner, endUser } = session;
    const everyones = await this.#note(keyOf(owner), session, options);
    if (endUser === undefined) return everyones;
    const own = await this.#note(keyOf(owner, endUser), session, options);
    const unnamed = everyones.sessions.filter((entry) => entry.endUser === undefined);
    const isIncomplete = own.isIncomplete || everyones.isIncomplete;
    return { sessions: [...own.sessions, ...unnamed], isIncomplete };
  }

  #note(
    key: RecordKey,
    session: Session,
    { hasModel = false, isContinuation = false },
  ): Promise<Live> {
    const { id, endUser, from, label, counts, rootId } = session;
    const renewalMs = this.#settings().liveSessionMs * SHARE_BEFORE_RENEWAL;
    return this.#update(key, isContinuation, (entries) => {
      const own = entries.find((entry) => isSame(entry, session));
      const isCurrent =
        own &&
        covers(own.label, label) &&
        coversCounts(own.counts, counts) &&
        CALENDAR.nowMs() - own.seenAtMs < renewalMs;
      if (isCurrent && (own.hasModel || !hasModel)) return undefined;
      const entry = {
        id,
        endUser,
        from,
        label: own ? join(own.label, label) : label,
        counts: highestOf(own?.counts, counts),
        rootId,
        seenAtMs: CALENDAR.nowMs(),
        hasModel: hasModel || (own?.hasModel ?? false),
      };
      return withinBound([entry, ...entries.filter((other) => other !== own)]);
    });
  }

  /** Records that these sessions have been given a label, without making them any more recent. */
  async noteTightened(owner: string, given: readonly LiveSession[], label: Label): Promise<void> {
    const tightened = (entry: LiveSession): LiveSession =>
      given.some((each) => isSame(each, entry))
        ? { ...entry, label: join(entry.label, label) }
        : entry;
    for (const endUser of new Set([undefined, ...given.map((each) => each.endUser)])) {
      await this.#update(keyOf(owner, endUser), true, (entries) => entries.map(tightened));
    }
  }

  async #update(
    key: RecordKey,
    mustExist: boolean,
    change: (entries: LiveSession[]) => LiveSession[] | undefined,
  ): Promise<Live> {
    const { liveSessionMs, sessionTtlMs } = this.#settings();
    const sinceMs = CALENDAR.nowMs() - liveSessionMs * (1 + SHARE_BEFORE_RENEWAL);
    const liveIn = (record?: LiveRecord): LiveSession[] =>
      (record?.entries ?? []).filter(({ seenAtMs }) => seenAtMs > sinceMs);

    const record = await this.#records.update(key, (found: Found<LiveRecord>) => {
      const isLost = found.isSuspect || (mustExist && found.value === undefined);
      const entries = change(liveIn(found.value));
      if (entries === undefined && !isLost) return undefined;
      const lostAtMs = isLost ? CALENDAR.nowMs() : found.value?.lostAtMs;
      const value = { entries: entries ?? liveIn(found.value), lostAtMs };
      return { value, expiresAtMs: CALENDAR.nowMs() + sessionTtlMs + 2 * liveSessionMs };
    });
    return { sessions: liveIn(record), isIncomplete: (record?.lostAtMs ?? 0) > sinceMs };
  }
}

function keyOf(owner: string, endUser?: string): RecordKey {
  return endUserKeyOf({ owner, id: "all" }, endUser);
}

function isSame(left: LiveSession, right: Pick<LiveSession, "id" | "endUser">): boolean {
  return left.id === right.id && left.endUser === right.endUser;
}

/** The most recent come first. Those of end users are kept apart, since they bind no other end user. */
function withinBound(entries: LiveSession[]): LiveSession[] {
  if (entries.length <= MAX_ENTRIES) return entries;
  const oldest = entries.splice(MAX_ENTRIES - 2);
  const others = [undefined, OTHERS].flatMap((endUser) => {
    const some = oldest.filter((entry) => !entry.endUser === !endUser);
    const label = join(...some.map((entry) => entry.label));
    const seenAtMs = Math.max(...some.map((entry) => entry.seenAtMs));
    const counts = highestOf(...some.map((entry) => entry.counts));
    const merged = { id: OTHERS, endUser, label, counts, seenAtMs, hasModel: false };
    return some.length > 0 ? [merged] : [];
  });
  return [...entries, ...others];
}
