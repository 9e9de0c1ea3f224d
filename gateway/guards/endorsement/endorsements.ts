import { randomUUID } from "node:crypto";
import { z } from "zod";
import { canonicalJson } from "../../../proto/support/json.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import type { JsonObject } from "../../core/request.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { digestOf, type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { isRetracted } from "../../state/retractions.ts";
import type { Revocations } from "../../state/revocations.ts";
import { type Label, storedLabelSchema } from "../labels/label.ts";
import { END_USER_ROOM, endUserKeyOf, type SessionName } from "../sessions/session-name.ts";
import { Authorship } from "./authorship.ts";

const LIFETIME_MS = 60 * 60_000;
const MAX_PER_USER = 256;

const endorsementSchema = z.object({
  id: z.string(),
  session: z.string(),
  tools: z.array(z.string()),
  digests: z.array(z.string()),
  /** Of the text that they came from. */
  label: storedLabelSchema,
  expiresAtMs: z.number(),
});

/** Values that may steer one call to one of `tools`, in one session. */
export type Endorsement = z.output<typeof endorsementSchema>;

export interface Vouched {
  readonly tools: readonly string[];
  readonly digests: string[];
  readonly label: Label;
}

export interface Standing {
  readonly tenant: string;
  readonly revocations: Revocations;
  /** For a connection that may be serving any of the user's sessions. */
  readonly isOfAnySession?: boolean;
}

export function answerDigestOf(field: string, value: unknown): string {
  return digestOf("answer", field, JSON.stringify(value));
}

/** Endorses nothing. It only ties a label to a call's arguments. */
export function proposalDigestOf(args: unknown): string {
  return digestOf("proposal", canonicalJson(args));
}

/** A proposal only tightens, so it is also kept where a call that names no end user will find it. */
export function holdersOfProposals(name: SessionName): SessionName[] {
  return name.endUser === undefined ? [name] : [name, { ...name, endUser: undefined }];
}

export function digestsOfAnswer(answer: JsonObject): string[] {
  return Object.entries(answer).map(([field, value]) => answerDigestOf(field, value));
}

/** The unused endorsements of each user or end user, in one record. */
export class Endorsements {
  /** Decides which words of a user turn can endorse a value. */
  readonly authorship: Authorship;
  readonly #records: Records<Endorsement[]>;

  constructor(store: RecordStore | undefined, clock: Clock) {
    const room = { maxCount: END_USER_ROOM, whenFull: "evict" } as const;
    const kind = { name: "endorsements", schema: z.array(endorsementSchema), room };
    this.#records = new Records(store, kind, clock);
    this.authorship = new Authorship(store, clock);
  }

  async add(name: SessionName, { tools, digests, label }: Vouched): Promise<void> {
    const expiresAtMs = CALENDAR.nowMs() + LIFETIME_MS;
    const added = {
      id: randomUUID(),
      session: name.id,
      tools: [...tools],
      digests,
      label,
      expiresAtMs,
    };
    await this.#records.update(keyOf(name), (found) => ({
      value: [...usableIn(found), added].slice(-MAX_PER_USER),
      expiresAtMs,
    }));
  }

  /** Those of the session that no retraction has reached. */
  async of(
    name: SessionName,
    { tenant, revocations, isOfAnySession }: Standing,
  ): Promise<Endorsement[]> {
    const found = await this.#records.read(keyOf(name));
    return usableIn(found)
      .filter(({ session }) => isOfAnySession || session === name.id)
      .filter(({ label }) => !label.sources.some((each) => isRetracted(revocations, tenant, each)));
  }

  /** False, and none is used, if another call has used any of them first. */
  async useUp(name: SessionName, used: ReadonlySet<Endorsement>): Promise<boolean> {
    if (used.size === 0) return true;
    const ids = new Set(Array.from(used, ({ id }) => id));
    let wereUnused = false;
    await this.#records.update(keyOf(name), (found) => {
      const before = usableIn(found);
      const value = before.filter(({ id }) => !ids.has(id));
      wereUnused = before.length - value.length === ids.size;
      return wereUnused ? { value, expiresAtMs: CALENDAR.nowMs() + LIFETIME_MS } : undefined;
    });
    return wereUnused;
  }
}

function keyOf({ owner, endUser }: SessionName): RecordKey {
  return endUserKeyOf({ owner, id: "all" }, endUser);
}

/** A record that was rolled back may hold some that have been used. */
function usableIn({ value = [], isSuspect }: Found<Endorsement[]>): Endorsement[] {
  return isSuspect ? [] : value.filter(({ expiresAtMs }) => expiresAtMs > CALENDAR.nowMs());
}
