import { LRUCache } from "lru-cache";
import type { Limits } from "../../../proto/config/limits.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { covers, join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { type Counts, countOf, highestOf, LOST_COUNTS } from "./counts.ts";
import { isContinuation } from "./past.ts";
import { endUserKeyOf, isPerEndUser, type SessionName } from "./session-name.ts";
import {
  expectedRecord,
  isSameRecord,
  mergedRecord,
  nextRecord,
  nextSharedRecord,
  recordSchema,
  type SessionRecord,
  type Step,
  wholeLabelOf,
} from "./session-record.ts";

/** A record's life is extended once it has used this share of it, not on every request. */
const SHARE_BEFORE_RENEWAL = 1 / 30;
const MAX_REMEMBERED_NAMES = 200_000;

export interface Session extends SessionName {
  readonly label: Label;
  readonly isLost: boolean;
  /** Some of its label is its end users' own, and does not bind them all. */
  readonly hasEndUsers?: boolean;
  readonly counts?: Counts;
  /** For a sub-agent: the session that holds its counts. */
  readonly rootId?: string;
}

/** All that a session would hand on to a fork. */
interface Inheritance extends Omit<Step, "worstLabel"> {
  /** The part of its label that binds every end user. */
  readonly sharedLabel: Label;
}

type Next = (found: Found<SessionRecord>, remembered: SessionRecord | undefined) => SessionRecord;

/** A label for each session, and for each end user in it, which only ever tightens. */
export class SessionLabels {
  readonly #records: Records<SessionRecord>;
  readonly #limits: Limits;
  readonly #hasStore: boolean;
  /** What this process has seen, against a store that loses a write and does not show it. */
  readonly #remembered = new LRUCache<string, SessionRecord>({
    maxSize: MAX_REMEMBERED_NAMES,
    sizeCalculation: ({ label, ofEndUsers, counts = {} }) =>
      4 + nameCountOf(label) + nameCountOf(ofEndUsers) + Object.keys(counts).length,
  });

  constructor(store: RecordStore | undefined, limits: Limits, clock: Clock) {
    const room = { maxCount: limits.maxSessionsPerUser, whenFull: "evict" } as const;
    this.#records = new Records(store, { name: "sessions", schema: recordSchema, room }, clock);
    this.#limits = limits;
    this.#hasStore = store !== undefined;
  }

  /** Resolves once the step is in the store, with all that the session has seen. */
  async tighten(name: SessionName, step: Step): Promise<Session> {
    if (isPerEndUser(name)) return this.#tightenEndUsers(name, step);
    const { owner } = name;
    const namedRoot = await this.#rootOf(name);
    // A sub-agent's own record may well be new. It is its root's that must be there.
    const own = await this.#update(
      name,
      namedRoot ? { ...step, past: "imported" } : step,
      namedRoot,
    );

    const past = step.past === "long" ? "long" : "some";
    const share = (id: string, from: SessionRecord): Promise<SessionRecord> => {
      const { counts, originId } = from;
      const label = wholeLabelOf(from);
      return this.#update({ owner, id }, { ...step, label, past, counts, originId });
    };
    let shared = namedRoot ? await share(namedRoot, own) : own;
    // It was started under another root, which it still shares a label with.
    if (own.rootId && own.rootId !== namedRoot) {
      shared = await share(own.rootId, shared);
      if (namedRoot) shared = await share(namedRoot, shared);
    }
    const { isLost = false, ofEndUsers, counts } = shared;
    const hasEndUsers = ofEndUsers !== undefined;
    const rootId = own.rootId;
    return { ...name, label: wholeLabelOf(shared), isLost, hasEndUsers, counts, rootId };
  }

  /** Adds to one of a session's counts, atomically across gateways. Resolves with the sum. */
  async count(
    { owner, id, rootId = id, counts }: Pick<Session, "owner" | "id" | "rootId" | "counts">,
    name: string,
    added: number,
    worstLabel: Step["worstLabel"],
  ): Promise<number> {
    const addIn = (id: string): Promise<SessionRecord> =>
      this.#store({ owner, id }, (found, remembered) => {
        const next = expectedRecord(found, remembered, worstLabel);
        const sum = added + countOf(next.counts, name);
        if (added === 0 || sum === Infinity) return next;
        return { ...next, counts: { ...next.counts, [name]: sum } };
      });
    const own = await addIn(rootId);
    const { originId = rootId } = own;
    const origin = originId === rootId ? undefined : await addIn(originId);
    return countOf(highestOf(counts, own.counts, origin?.counts), name);
  }

  /** What a request that went on with the session would be told, so one with no record is lost. It writes nothing. */
  async read(name: SessionName, worstLabel: Step["worstLabel"]): Promise<Inheritance> {
    const recordAt = async (key: RecordKey): Promise<SessionRecord> => {
      const found = await this.#records.read(key);
      return expectedRecord(found, this.#remembered.get(key.owner + key.id), worstLabel);
    };
    const { owner, id, endUser } = name;
    const shared = await recordAt(name);
    const root = shared.rootId ? await recordAt({ owner, id: shared.rootId }) : undefined;
    const own = isPerEndUser(name) ? await recordAt(endUserKeyOf(name, endUser)) : undefined;
    const records = [shared, root, own].filter((record) => record !== undefined);
    const sharedLabel = join(
      own ? shared.label : wholeLabelOf(shared),
      root ? wholeLabelOf(root) : UNRESTRICTED,
    );
    const isOrphan = own !== undefined && own.edition !== shared.edition;
    const isLost = isOrphan || records.some((record) => record.isLost);
    return {
      sharedLabel,
      label: join(sharedLabel, own?.label ?? UNRESTRICTED, isOrphan ? worstLabel() : UNRESTRICTED),
      // A record that has only just been opened may stand for a lost one, and then so may its fork.
      past: records.some((record) => record.isNew) ? "none" : "imported",
      counts: highestOf(...records.map(({ counts }) => counts)),
      originId: isLost ? undefined : ((root ?? shared).originId ?? shared.rootId ?? id),
      isLost,
    };
  }

  /** Gives `child` all that `parent` has seen, and one count with it. A child that exists keeps what it has. */
  async fork(
    parent: SessionName,
    child: SessionName,
    worstLabel: Step["worstLabel"],
  ): Promise<Session> {
    const { sharedLabel, ...inherited } = await this.read(parent, worstLabel);
    const step = { ...inherited, worstLabel };
    const shared = await this.tighten(
      { ...child, endUser: undefined },
      { ...step, label: sharedLabel },
    );
    return isPerEndUser(child) ? this.tighten(child, step) : shared;
  }

  /** What is stored, for a request that is no step of the session. */
  async peek(name: SessionName): Promise<Label> {
    // With nowhere to store a label, every request that had one has been refused.
    if (!this.#hasStore) return UNRESTRICTED;
    const shared = await this.#known({ ...name, id: (await this.#rootOf(name)) ?? name.id });
    if (!isPerEndUser(name)) return wholeLabelOf(shared);
    return join(shared.label, (await this.#known(endUserKeyOf(name, name.endUser))).label);
  }

  async #known(key: RecordKey): Promise<SessionRecord> {
    const { value } = await this.#records.read(key);
    return mergedRecord(value, this.#remembered.get(key.owner + key.id));
  }

  /** The shared record goes first, so that no request can shed a label by leaving its end user out. */
  async #tightenEndUsers(name: SessionName, step: Step): Promise<Session> {
    const share = (label: Label): Promise<SessionRecord> =>
      this.#store(name, (found, remembered) =>
        nextSharedRecord(found, remembered, { ...step, label }, name, this.#limits),
      );
    const shared = await share(step.label);
    const own = await this.#store(endUserKeyOf(name, name.endUser), (found, remembered) => {
      const isTakenOver =
        found.value === undefined && CALENDAR.nowMs() < (shared.sharedUntilMs ?? 0);
      const past = isTakenOver ? "imported" : step.past;
      // It may as well be going on under a new name.
      const known = isTakenOver && isContinuation(step.past) ? wholeLabelOf(shared) : shared.label;
      const label = join(step.label, known);
      const { edition } = shared;
      const isOrphan = found.value !== undefined && found.value.edition !== edition;
      // Where every request names its end user, the shared record held no label of theirs, only counts.
      const checked = { ...found, isSuspect: found.isSuspect || (isOrphan && !name.needsEndUser) };
      const counts = isOrphan ? LOST_COUNTS : undefined;
      const ownStep = { label, past, counts, worstLabel: step.worstLabel };
      return this.#bounded({ ...nextRecord(checked, remembered, ownStep, undefined), edition });
    });
    if (!covers(wholeLabelOf(shared), own.label)) await share(own.label);
    const isLost = own.isLost ?? shared.isLost ?? false;
    return { ...name, label: own.label, isLost, counts: highestOf(shared.counts, own.counts) };
  }

  async #rootOf({ owner, parentId }: SessionName): Promise<string | undefined> {
    if (parentId === undefined) return undefined;
    return (await this.#records.read({ owner, id: parentId })).value?.rootId ?? parentId;
  }

  #update(key: RecordKey, step: Step, rootId?: string): Promise<SessionRecord> {
    return this.#store(key, (found, remembered) =>
      this.#bounded(nextRecord(found, remembered, step, rootId)),
    );
  }

  #bounded(record: SessionRecord): SessionRecord {
    const { maxLabelNames } = this.#limits;
    if (wholeLabelOf(record).sources.length > maxLabelNames) throw tooManySources(maxLabelNames);
    return record;
  }

  async #store(key: RecordKey, next: Next): Promise<SessionRecord> {
    const { sessionTtlMs } = this.#limits;
    const memoryKey = key.owner + key.id;
    const record = await this.#records.update(key, (found) => {
      const value = next(found, this.#remembered.get(memoryKey));
      const expiresAtMs = CALENDAR.nowMs() + sessionTtlMs;
      const isDue = expiresAtMs - (found.expiresAtMs ?? 0) > sessionTtlMs * SHARE_BEFORE_RENEWAL;
      const isKept = !found.isSuspect && found.value && isSameRecord(found.value, value);
      return isDue || !isKept ? { value, expiresAtMs } : undefined;
    });
    if (record === undefined) throw new Error("a missing record is always written");
    this.#remembered.set(memoryKey, mergedRecord(record, this.#remembered.get(memoryKey)));
    return record;
  }
}

function nameCountOf({ sources, readers = [] }: Label = UNRESTRICTED): number {
  return sources.length + readers.length;
}

function tooManySources(most: number): GatewayError {
  const message = `A session may have ${most} sources. Start a new one. (rule: too_many_sources)`;
  return new GatewayError("flow_refused", message, { rule: "too_many_sources" });
}
