import { randomUUID } from "node:crypto";
import { z } from "zod";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { digestOf, type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { type Revocations, withPurge } from "../../state/revocations.ts";
import { rejection } from "../notices.ts";
import { isPurged, type PurgeStamp, purgeStampSchema } from "../purge-stamp.ts";
import { type Action, actionSchema, askerOf, bindingOf, operationOf } from "./action.ts";

const ROOM = { maxCount: 1000, maxBytes: 32 * 1024 * 1024, whenFull: "refuse" } as const;
/** So that one looping agent can neither fill its tenant's room nor bury the page. */
const MAX_PENDING_PER_REQUESTER = 20;

/** For so long, whoever is asked to approve the same call again is warned. */
const REMEMBERED_USE_MS = 60 * 60_000;

const approverSchema = z.object({
  user: z.string(),
  issuer: z.string().optional(),
  credential: z.string(),
});

const outcomeSchema = z.object({
  kind: z.enum(["done", "failed", "unknown", "notSent"]),
  /** In the gateway's own words. */
  reason: z.string().optional(),
});

const fateSchema = z.object({
  /** A digest of the whole action and of a random number, so it names nothing else, ever. */
  id: z.string(),
  state: z.enum(["pending", "approved", "denied", "used"]),
  expiresAtMs: z.number(),
  decidedAtMs: z.number().optional(),
  approver: approverSchema.optional(),
  /** Of the call that used it, once that has ended. */
  outcome: outcomeSchema.optional(),
});

const approvalSchema = fateSchema.extend({
  action: actionSchema,
  stamp: purgeStampSchema,
  /** When the same operation last used an approval, if that was not long ago. */
  usedAtMs: z.number().optional(),
  /** The approval that it used then, whose approver may still ask what became of it. */
  lastUsed: fateSchema.optional(),
});

/** What has become of an approval so far. */
export type Fate = z.output<typeof fateSchema>;
export type Outcome = z.output<typeof outcomeSchema>;
export type Approval = z.output<typeof approvalSchema>;
export type Approver = z.output<typeof approverSchema>;

/** Held calls and what people have decided of them. Each operation has one record. */
export class Approvals {
  readonly #records: Records<Approval>;
  readonly #state: Pick<LeasedState, "commit">;
  /** A store may have been rolled back while no gateway ran to notice, so no older decision counts. */
  readonly #startedAtMs = CALENDAR.nowMs();

  constructor(store: RecordStore | undefined, state: Pick<LeasedState, "commit">, clock: Clock) {
    const kind = { name: "approvals", schema: approvalSchema, room: ROOM };
    this.#records = new Records(store, kind, clock);
    this.#state = state;
  }

  /** The approval that stands for exactly this action, which is a new and pending one if none does. */
  async ask(
    action: Action,
    stamp: PurgeStamp,
    revocations: Revocations,
    ttlMs: number,
  ): Promise<Approval> {
    const key = keyOf(action);
    const stands = (found: Found<Approval>): boolean => {
      const approval = soundIn(found, revocations);
      if (approval === undefined || approval.state === "used") return false;
      // An agent can change its own label, and must not get a denied call back on the page that way.
      if (approval.state === "denied") return true;
      const isOld =
        approval.state === "approved" && (approval.decidedAtMs ?? 0) < this.#startedAtMs;
      return !isOld && bindingOf(approval.action) === bindingOf(action);
    };
    const known = await this.#records.read(key);
    if (known.value && stands(known)) return known.value;

    const own = await this.#records.all(key.owner, prefixOf(action));
    const waiting = own.filter(
      ({ id, found }) => id !== key.id && found.value?.state === "pending",
    );
    if (waiting.length >= MAX_PENDING_PER_REQUESTER) throw rejection("approvals_full");
    const id = digestOf(bindingOf(action), randomUUID()).slice(0, 16);
    const expiresAtMs = CALENDAR.nowMs() + ttlMs;
    const approval = await this.#records.update(key, (found) => {
      if (stands(found)) return undefined;
      const tagged = { ...stamp, tags: [...stamp.tags, tagOf(id)] };
      const before = found.value;
      const value: Approval = {
        id,
        state: "pending",
        action,
        stamp: tagged,
        expiresAtMs,
        usedAtMs: before?.usedAtMs,
        lastUsed: before?.state === "used" ? fateSchema.parse(before) : before?.lastUsed,
      };
      return { value, expiresAtMs };
    });
    return approval as Approval;
  }

  /** Nothing if it has expired or been replaced. */
  async reread({ id, action }: Approval): Promise<Approval | undefined> {
    const { value, isSuspect } = await this.#records.read(keyOf(action));
    return value?.id === id && !isSuspect ? value : undefined;
  }

  /**
   * Resolves for one caller only. The use also goes into the record of purges, which every gateway
   * holds a copy of, so a store that later shows the approval as unused is not believed.
   * `onUsed` is called for that caller as soon as the approval is spent, even if this then fails.
   */
  async use(approval: Approval, onUsed?: (approval: Approval) => void): Promise<void> {
    const { id, stamp, action } = approval;
    const usedAtMs = CALENDAR.nowMs();
    const used = { state: "used", usedAtMs, expiresAtMs: usedAtMs + REMEMBERED_USE_MS } as const;
    if (!(await this.#move(approval, "approved", used))) {
      throw rejection("approval_used");
    }
    onUsed?.(approval);
    await this.#state.commit((record) => {
      if (isPurged(record, action.tenant, stamp)) throw rejection("approval_void");
      return withPurge(record, action.tenant, [tagOf(id)]);
    });
  }

  async noteOutcome({ id, action }: Approval, outcome: Outcome): Promise<void> {
    await this.#records.update(keyOf(action), ({ value, isSuspect }) => {
      if (value === undefined || isSuspect) return undefined;
      const { expiresAtMs, lastUsed } = value;
      if (value.id === id) return { value: { ...value, outcome }, expiresAtMs };
      if (lastUsed?.id !== id) return undefined;
      return { value: { ...value, lastUsed: { ...lastUsed, outcome } }, expiresAtMs };
    });
  }

  /** Nothing if it has expired, or can no longer be used and never was. */
  async fateOf(
    tenant: string,
    id: string,
    revocations: Revocations,
  ): Promise<(Fate & Pick<Approval, "action">) | undefined> {
    for (const { found } of await this.#records.all(ownerOf(tenant))) {
      const { value } = found;
      if (value?.lastUsed?.id === id) return { ...value.lastUsed, action: value.action };
      if (value?.id !== id) continue;
      return value.state === "used" ? value : soundIn(found, revocations);
    }
    return undefined;
  }

  /** The oldest first. */
  async pending(tenant: string, revocations: Revocations): Promise<Approval[]> {
    return (await this.#records.all(ownerOf(tenant)))
      .flatMap(({ found }) => soundIn(found, revocations) ?? [])
      .filter(({ state }) => state === "pending")
      .sort((left, right) => left.expiresAtMs - right.expiresAtMs);
  }

  /** False if it is no longer pending. */
  decide(approval: Approval, state: "approved" | "denied", approver: Approver): Promise<boolean> {
    return this.#move(approval, "pending", { state, approver, decidedAtMs: CALENDAR.nowMs() });
  }

  deletePurged(tenant: string, revocations: Revocations): Promise<void> {
    return this.#records.removeWhere(ownerOf(tenant), ({ stamp }) =>
      isPurged(revocations, tenant, stamp),
    );
  }

  async #move(
    { id, action }: Approval,
    from: Approval["state"],
    changes: Partial<Approval>,
  ): Promise<boolean> {
    let isMoved = false;
    await this.#records.update(keyOf(action), ({ value, isSuspect }) => {
      isMoved = !isSuspect && value?.id === id && value.state === from;
      if (value === undefined || !isMoved) return undefined;
      const moved = { ...value, ...changes };
      return { value: moved, expiresAtMs: moved.expiresAtMs };
    });
    return isMoved;
  }
}

function soundIn(found: Found<Approval>, revocations: Revocations): Approval | undefined {
  const { value, isSuspect } = found;
  return value && !isSuspect && !isPurged(revocations, value.action.tenant, value.stamp)
    ? value
    : undefined;
}

function tagOf(id: string): string {
  return `approval ${id}`;
}

function ownerOf(tenant: string): string {
  return digestOf("tenant", tenant);
}

function prefixOf(action: Action): string {
  return askerOf(action).slice(0, 16);
}

function keyOf(action: Action): RecordKey {
  return { owner: ownerOf(action.tenant), id: prefixOf(action) + operationOf(action) };
}
