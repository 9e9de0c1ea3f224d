import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { z } from "zod";
import { CALENDAR } from "../../core/calendar.ts";
import { type Clock, sleep } from "../../core/clock.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { digestOf, type Found, type RecordKey, Records } from "../../state/records/records.ts";
import type { Revocations } from "../../state/revocations.ts";
import { rejection } from "../notices.ts";
import { isPurged, type PurgeStamp, purgeStampSchema } from "../purge-stamp.ts";
import { type Action, type Asker, actionSchema, askerOf, bindingOf, callOf } from "./action.ts";
import { Tickets } from "./tickets.ts";

const ROOM = { maxCount: 1000, maxBytes: 32 * 1024 * 1024, whenFull: "refuse" } as const;
/** So that one looping agent can neither fill its tenant's room nor bury the page. */
const MAX_PENDING_PER_REQUESTER = 20;

/** For so long, whoever is asked to approve the same call again is warned, and an id's retry is told. */
const REMEMBERED_USE_MS = 60 * 60_000;

/** A gateway that has not confirmed a claim by then is taken to be gone. */
const CONFIRMATION_MS = 10_000;
/** Most approvals are claimed at once, so looks at a record start often and grow rarer. */
const FIRST_PAUSE_MS = 25;
const PAUSE_GROWTH = 1.2;
const MAX_PAUSE_MS = 1000;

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
  /** A random number that only the request that used it knows as its own. */
  claim: z.string().optional(),
  /** The gateway that has its ticket has spent it on this claim. */
  isConfirmed: z.boolean().optional(),
  /** Of the call that used it, once that has ended. */
  outcome: outcomeSchema.optional(),
});

const approvalSchema = fateSchema.extend({
  action: actionSchema,
  stamp: purgeStampSchema,
  /** When the same call last used an approval, if that was not long ago. */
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
  readonly #clock: Clock;
  readonly #tickets = new Tickets();
  readonly #closing = new AbortController();

  constructor(store: RecordStore | undefined, clock: Clock) {
    const kind = { name: "approvals", schema: approvalSchema, room: ROOM };
    this.#records = new Records(store, kind, clock);
    this.#clock = clock;
    setMaxListeners(0, this.#closing.signal);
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
      const { action: before, state, outcome } = found.value ?? {};
      if (before && before.operation?.call !== action.operation?.call) {
        throw rejection("operation_mismatch");
      }
      // An operation with an id is sent once, and even a suspect record of that is believed.
      if (state === "used") return action.operation !== undefined && outcome?.kind !== "notSent";
      const approval = soundIn(found, revocations);
      if (approval === undefined) return false;
      // An agent can change its own label, and must not get a denied call back on the page that way.
      if (state === "denied") return true;
      return (
        !this.#tickets.isSpent(approval.id) && bindingOf(approval.action) === bindingOf(action)
      );
    };
    const known = await this.#records.read(key);
    if (known.value && stands(known)) return known.value;

    const own = await this.#records.all(key.owner, prefixOf(action));
    const waiting = own.filter(
      ({ id, found }) => id !== key.id && found.value?.state === "pending",
    );
    if (waiting.length >= MAX_PENDING_PER_REQUESTER) throw rejection("approvals_full");
    const underOtherIds = own.flatMap(({ found: { value } }) =>
      value && callOf(value.action) === callOf(action) ? (value.usedAtMs ?? []) : [],
    );
    const id = digestOf(bindingOf(action), randomUUID()).slice(0, 16);
    const expiresAtMs = CALENDAR.nowMs() + ttlMs;
    const approval = await this.#records.update(key, (found) => {
      if (stands(found)) return undefined;
      const before = found.value;
      // The record may have gone back to a time before its use.
      const usedAtMs = (before && this.#tickets.usedAtMsOf(before.id)) ?? before?.usedAtMs ?? 0;
      const value: Approval = {
        id,
        state: "pending",
        action,
        stamp,
        expiresAtMs,
        usedAtMs: Math.max(usedAtMs, ...underOtherIds) || undefined,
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

  async ofOperation(asker: Asker, id: string): Promise<Approval | undefined> {
    return (await this.#records.read(keyOfOperation(asker, id))).value;
  }

  /**
   * Resolves for one caller only, whatever the store does: the caller claims the record, and the
   * gateway where it was decided spends its ticket on the first claim that it sees.
   * `onUsed` is called for that caller as soon as the record is claimed, even if this then fails.
   */
  async use(approval: Approval, onUsed: (approval: Approval) => void): Promise<void> {
    const [usedAtMs, claim] = [CALENDAR.nowMs(), randomUUID()];
    const used = { state: "used", usedAtMs, expiresAtMs: usedAtMs + REMEMBERED_USE_MS } as const;
    if (!(await this.#move(approval, "approved", { ...used, claim }))) {
      throw rejection("approval_used");
    }
    onUsed(approval);
    if (this.#tickets.spend(approval.id, usedAtMs)) return;

    const isAnswered = (fate: Fate): boolean => fate.claim !== claim || fate.isConfirmed === true;
    const fate = await this.#watch(approval, CONFIRMATION_MS, isAnswered);
    if (fate?.claim !== claim || !fate.isConfirmed) throw rejection("approval_void");
  }

  noteOutcome(approval: Approval, outcome: Outcome): Promise<void> {
    return this.#amend(approval, (fate) => ({ ...fate, outcome }));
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
      .filter(({ id, state }) => state === "pending" && !this.#tickets.has(id))
      .sort((left, right) => left.expiresAtMs - right.expiresAtMs);
  }

  /** False if it is no longer pending. */
  async decide(
    approval: Approval,
    state: "approved" | "denied",
    approver: Approver,
  ): Promise<boolean> {
    const decided = { state, approver, decidedAtMs: CALENDAR.nowMs() };
    if (!(await this.#move(approval, "pending", decided))) return false;
    if (state === "denied") this.#tickets.spend(approval.id);
    else if (this.#tickets.issue(approval.id)) this.#confirmFirstClaim(approval).catch(() => {});
    return true;
  }

  deletePurged(tenant: string, revocations: Revocations): Promise<void> {
    return this.#records.removeWhere(ownerOf(tenant), ({ stamp }) =>
      isPurged(revocations, tenant, stamp),
    );
  }

  close(): void {
    this.#closing.abort();
  }

  /** If this fails, the claimant gets no confirmation, and the approval is void. */
  async #confirmFirstClaim(approval: Approval): Promise<void> {
    const { id, expiresAtMs } = approval;
    const lifeMs = expiresAtMs - CALENDAR.nowMs() + CONFIRMATION_MS;
    const seen = await this.#watch(approval, lifeMs, ({ state }) => state !== "approved");
    const usedAtMs = seen?.claim === undefined ? undefined : CALENDAR.nowMs();
    if (!this.#tickets.spend(id, usedAtMs) || seen?.claim === undefined) return;
    await this.#amend(approval, (fate) => ({ ...fate, isConfirmed: fate.claim === seen.claim }));
  }

  /** Reads an approval's fate until that ends the wait. Nothing if it is lost, or time runs out. */
  async #watch(
    { id, action }: Approval,
    waitMs: number,
    isOver: (fate: Fate) => boolean,
  ): Promise<Fate | undefined> {
    const deadlineMs = this.#clock.nowMs() + waitMs;
    let pauseMs = FIRST_PAUSE_MS;
    while (!this.#closing.signal.aborted && this.#clock.nowMs() < deadlineMs) {
      // A store that is away for a moment has lost nothing.
      const found = await this.#records.read(keyOf(action)).catch(() => undefined);
      const fate = [found?.value, found?.value?.lastUsed].find((each) => each?.id === id);
      if (found && (fate === undefined || found.isSuspect)) return undefined;
      if (fate && isOver(fate)) return fate;
      await sleep(this.#clock, pauseMs, this.#closing.signal);
      pauseMs = Math.min(pauseMs * PAUSE_GROWTH, MAX_PAUSE_MS);
    }
    return undefined;
  }

  /** Changes a used approval, also where the same call has been held again since. */
  async #amend({ id, action }: Approval, change: (fate: Fate) => Fate): Promise<void> {
    await this.#records.update(keyOf(action), ({ value, isSuspect }) => {
      if (value === undefined || isSuspect) return undefined;
      const { expiresAtMs, lastUsed } = value;
      if (value.id === id) return { value: { ...value, ...change(value) }, expiresAtMs };
      if (lastUsed?.id !== id) return undefined;
      return { value: { ...value, lastUsed: change(lastUsed) }, expiresAtMs };
    });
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

function ownerOf(tenant: string): string {
  return digestOf("tenant", tenant);
}

function prefixOf(asker: Asker): string {
  return askerOf(asker).slice(0, 16);
}

function keyOf(action: Action): RecordKey {
  if (action.operation) return keyOfOperation(action, action.operation.id);
  return { owner: ownerOf(action.tenant), id: prefixOf(action) + callOf(action) };
}

function keyOfOperation(asker: Asker, id: string): RecordKey {
  const digest = digestOf("operation id", askerOf(asker), id);
  return { owner: ownerOf(asker.tenant), id: prefixOf(asker) + digest };
}
