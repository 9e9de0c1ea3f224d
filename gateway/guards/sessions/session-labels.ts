import { LRUCache } from "lru-cache";
import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { covers, join, type Label, storedLabelSchema, UNRESTRICTED } from "../labels/label.ts";
import type { Past } from "./past.ts";
import type { SessionName } from "./session-name.ts";

/** A record's life is extended once it has used this share of it, not on every request. */
const SHARE_BEFORE_RENEWAL = 1 / 30;
const MAX_REMEMBERED_NAMES = 200_000;

const recordSchema = z.object({
  label: storedLabelSchema,
  /** It has seen only requests that open a conversation. */
  isNew: z.boolean().optional(),
  isLost: z.boolean().optional(),
  /** For a sub-agent's session: the one whose label it shares. */
  rootId: z.string().optional(),
});

type SessionRecord = z.output<typeof recordSchema>;

/** What one step of a session adds to it. */
export interface Step {
  readonly label: Label;
  readonly past: Past;
  /** What the session must be taken to have seen, if its record is lost. */
  readonly worstLabel: () => Label;
}

export interface Session extends SessionName {
  readonly label: Label;
  readonly isLost: boolean;
}

/** A label for each session, which only ever tightens. */
export class SessionLabels {
  readonly #records: Records<SessionRecord>;
  readonly #limits: Limits;
  /** What this process has seen, against a store that loses a write and does not show it. */
  readonly #remembered = new LRUCache<string, SessionRecord>({
    maxSize: MAX_REMEMBERED_NAMES,
    sizeCalculation: ({ label }) => 4 + label.sources.length + (label.readers?.length ?? 0),
  });

  constructor(store: RecordStore | undefined, limits: Limits, clock: Clock) {
    const room = { maxCount: limits.maxSessionsPerUser, whenFull: "evict" } as const;
    this.#records = new Records(store, { name: "sessions", schema: recordSchema, room }, clock);
    this.#limits = limits;
  }

  /** Resolves once the step is in the store, with all that the session has seen. */
  async tighten(name: SessionName, step: Step): Promise<Session> {
    const { owner } = name;
    const namedRoot = await this.#rootOf(name);
    // A sub-agent's own record may well be new. It is its root's that must be there.
    const own = await this.#update(
      name,
      namedRoot ? { ...step, past: "imported" } : step,
      namedRoot,
    );

    const past = step.past === "long" ? "long" : "some";
    const share = (id: string, { label }: SessionRecord): Promise<SessionRecord> =>
      this.#update({ owner, id }, { ...step, label, past });
    let shared = namedRoot ? await share(namedRoot, own) : own;
    // It was started under another root, which it still shares a label with.
    if (own.rootId && own.rootId !== namedRoot) {
      shared = await share(own.rootId, shared);
      if (namedRoot) shared = await share(namedRoot, shared);
    }
    return { ...name, label: shared.label, isLost: shared.isLost ?? false };
  }

  /** What is stored, for a request that is no step of the session. */
  async peek(name: SessionName): Promise<Label> {
    const id = (await this.#rootOf(name)) ?? name.id;
    return (await this.#records.read({ owner: name.owner, id })).value?.label ?? UNRESTRICTED;
  }

  async #rootOf({ owner, parentId }: SessionName): Promise<string | undefined> {
    if (parentId === undefined) return undefined;
    return (await this.#records.read({ owner, id: parentId })).value?.rootId ?? parentId;
  }

  async #update(key: RecordKey, step: Step, rootId?: string): Promise<SessionRecord> {
    const { sessionTtlMs, maxLabelNames } = this.#limits;
    const memoryKey = key.owner + key.id;
    const record = await this.#records.update(key, (found) => {
      const value = nextRecord(found, this.#remembered.get(memoryKey), step, rootId);
      if (value.label.sources.length > maxLabelNames) throw tooManySources(maxLabelNames);
      const expiresAtMs = Date.now() + sessionTtlMs;
      const isDue = expiresAtMs - (found.expiresAtMs ?? 0) > sessionTtlMs * SHARE_BEFORE_RENEWAL;
      const isKept = !found.isSuspect && found.value && isSameRecord(found.value, value);
      return isDue || !isKept ? { value, expiresAtMs } : undefined;
    });
    if (record === undefined) throw new Error("a missing record is always written");
    const earlier = this.#remembered.get(memoryKey)?.label ?? UNRESTRICTED;
    this.#remembered.set(memoryKey, { ...record, label: join(earlier, record.label) });
    return record;
  }
}

function nextRecord(
  { value: stored, isSuspect }: Found<SessionRecord>,
  remembered: SessionRecord | undefined,
  { label, past, worstLabel }: Step,
  rootId: string | undefined,
): SessionRecord {
  const isMissed = stored
    ? stored.isNew && past === "long"
    : remembered !== undefined || past === "some" || past === "long";
  const isLost = isSuspect || isMissed;
  const known = [stored, remembered].map((record) => record?.label ?? UNRESTRICTED);
  return {
    label: join(label, ...known, isLost ? worstLabel() : UNRESTRICTED),
    isNew: (past === "none" && (stored === undefined || stored.isNew)) || undefined,
    isLost: isLost || stored?.isLost,
    rootId: stored?.rootId ?? remembered?.rootId ?? rootId,
  };
}

function isSameRecord(left: SessionRecord, right: SessionRecord): boolean {
  const hasSameStanding = left.isNew === right.isNew && left.rootId === right.rootId;
  return hasSameStanding && covers(left.label, right.label);
}

function tooManySources(most: number): GatewayError {
  const message = `A session may have ${most} sources. Start a new one. (rule: too_many_sources)`;
  return new GatewayError("flow_refused", message, { rule: "too_many_sources" });
}
