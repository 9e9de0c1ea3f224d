import { randomInt } from "node:crypto";
import { z } from "zod";
import type { Limits } from "../../../proto/config/limits.ts";
import type { Found } from "../../state/records/records.ts";
import { covers, join, type Label, storedLabelSchema, UNRESTRICTED } from "../labels/label.ts";
import { type Counts, countsSchema, coversCounts, highestOf, LOST_COUNTS } from "./counts.ts";
import { isContinuation, type Past } from "./past.ts";
import type { SessionName } from "./session-name.ts";

export const recordSchema = z.object({
  /** In a session's shared record, what requests that name no end user have seen. It binds everyone. */
  label: storedLabelSchema,
  /** What all its end users have seen, which binds a request that names none. */
  ofEndUsers: storedLabelSchema.optional(),
  /** Until then, an end user's conversation may go on from a time when this was its only record. */
  sharedUntilMs: z.number().optional(),
  /** Drawn when a record is made. An end user's has that of its shared record, to notice one made anew. */
  edition: z.number().optional(),
  /** It has seen only requests that open a conversation. */
  isNew: z.boolean().optional(),
  isLost: z.boolean().optional(),
  /** For a sub-agent's session: the one whose label it shares. */
  rootId: z.string().optional(),
  /** They are the whole session's, so that naming another end user does not reset them. */
  counts: countsSchema.optional(),
  /** For a fork: the session that it and all its relatives count in, besides their own. */
  originId: z.string().optional(),
});

export type SessionRecord = z.output<typeof recordSchema>;

/** What one step of a session adds to it. */
export interface Step {
  readonly label: Label;
  readonly past: Past;
  /** What it inherits from a session that it goes on from. */
  readonly counts?: Counts;
  readonly originId?: string;
  readonly isLost?: boolean;
  /** What the session must be taken to have seen, if its record is lost. */
  readonly worstLabel: () => Label;
}

/** The label of a request that could be any end user's. */
export function wholeLabelOf({ label, ofEndUsers }: SessionRecord): Label {
  return ofEndUsers ? join(label, ofEndUsers) : label;
}

/** `stored`, with all that a gateway remembers of it. */
export function mergedRecord(
  stored: SessionRecord | undefined,
  remembered: SessionRecord | undefined,
): SessionRecord {
  const ofEndUsers = [stored, remembered].flatMap((record) => record?.ofEndUsers ?? []);
  return {
    ...stored,
    label: join(stored?.label ?? UNRESTRICTED, remembered?.label ?? UNRESTRICTED),
    ofEndUsers: ofEndUsers.length > 0 ? join(...ofEndUsers) : undefined,
    rootId: stored?.rootId ?? remembered?.rootId,
    counts: highestOf(stored?.counts, remembered?.counts),
    originId: stored?.originId ?? remembered?.originId,
  };
}

export function nextRecord(
  found: Found<SessionRecord>,
  remembered: SessionRecord | undefined,
  step: Step,
  rootId: string | undefined,
): SessionRecord {
  const { label, past, worstLabel, counts, originId } = step;
  const { value: stored } = found;
  const isLost = step.isLost || isLostIn(found, remembered, past);
  const known = mergedRecord(stored, remembered);
  return {
    label: join(label, known.label, isLost ? worstLabel() : UNRESTRICTED),
    ofEndUsers: known.ofEndUsers,
    sharedUntilMs: stored === undefined ? 0 : (stored.sharedUntilMs ?? found.expiresAtMs),
    edition: stored === undefined ? randomInt(2 ** 32) : stored.edition,
    isNew: (past === "none" && (stored === undefined || stored.isNew)) || undefined,
    isLost: isLost || stored?.isLost,
    rootId: known.rootId ?? rootId,
    counts: highestOf(known.counts, counts, isLost || stored?.isLost ? LOST_COUNTS : undefined),
    originId: known.originId ?? originId,
  };
}

/** A record that must be there, as it stands. Asking for it is no sign that its conversation has gone on. */
export function expectedRecord(
  found: Found<SessionRecord>,
  remembered: SessionRecord | undefined,
  worstLabel: Step["worstLabel"],
): SessionRecord {
  const past = found.value ? "none" : "some";
  return nextRecord(found, remembered, { label: UNRESTRICTED, past, worstLabel }, undefined);
}

/** A session's shared record after one end user's step, which tightens no other end user's label. */
export function nextSharedRecord(
  found: Found<SessionRecord>,
  remembered: SessionRecord | undefined,
  step: Step,
  { needsEndUser }: SessionName,
  { maxLabelNames }: Limits,
): SessionRecord {
  const next = nextRecord(found, remembered, { ...step, label: UNRESTRICTED }, undefined);
  const { label, ofEndUsers = UNRESTRICTED } = mergedRecord(found.value, remembered);
  const lost = isLostIn(found, remembered, step.past) ? step.worstLabel() : UNRESTRICTED;
  // Past its bound it need not grow, since every request that it would bind is refused.
  const isOverfull = ofEndUsers.sources.length > maxLabelNames;
  const mayLackSteps = found.isSuspect && !needsEndUser;
  return {
    ...next,
    label: mayLackSteps ? next.label : label,
    ofEndUsers: isOverfull ? ofEndUsers : join(ofEndUsers, step.label, lost),
    isLost: mayLackSteps || found.value?.isLost,
  };
}

function isLostIn(
  { value: stored, isSuspect }: Found<SessionRecord>,
  remembered: SessionRecord | undefined,
  past: Past,
): boolean {
  if (isSuspect) return true;
  if (stored) return stored.isNew === true && past === "long";
  return remembered !== undefined || isContinuation(past);
}

export function isSameRecord(stored: SessionRecord, next: SessionRecord): boolean {
  const hasSameKin =
    stored.rootId === next.rootId &&
    stored.originId === next.originId &&
    stored.edition === next.edition;
  const hasSameStanding =
    hasSameKin && stored.isNew === next.isNew && coversCounts(stored.counts, next.counts);
  const coversEndUsers = covers(stored.ofEndUsers ?? UNRESTRICTED, next.ofEndUsers ?? UNRESTRICTED);
  return hasSameStanding && coversEndUsers && covers(stored.label, next.label);
}
