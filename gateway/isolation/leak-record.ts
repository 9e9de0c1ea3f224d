// What gateways tell each other of one replica's leaks. Any two copies can be merged, in any order.

import { z } from "zod";
import { GRAMMAR_KINDS } from "./grammars.ts";

const MAX_FINDINGS = 256;

const processSchema = z.object({
  version: z.string().optional(),
  /** Differs from one start to the next. */
  start: z.string().optional(),
});

const flawSchema = z.discriminatedUnion("kind", [
  z.object({
    kind: z.literal("leak"),
    engine: z.string(),
    mechanism: z.string(),
    hasFallback: z.boolean(),
  }),
  z.object({ kind: z.literal("sharedGrammar"), grammar: z.enum(GRAMMAR_KINDS) }),
  z.object({ kind: z.literal("misrendering"), template: z.string() }),
  z.object({ kind: z.literal("hitsDiffer") }),
]);

/** Its times are on the calendar's clock, and 0 for never. */
export const leakRecordSchema = z.object({
  /** Nothing from this time or before counts any longer. */
  reopenedAtMs: z.number(),
  /** When it was first sent private prompts after that. */
  privateAtMs: z.number(),
  hasEverLeaked: z.boolean(),
  /** Newest first. One URL can be another server for each gateway, so each names its process. */
  findings: z.array(z.object({ flaw: flawSchema, process: processSchema, atMs: z.number() })),
});

/** What a server says of its process. Any of it may be unknown. */
export type ProcessFacts = z.output<typeof processSchema>;
export type Flaw = z.output<typeof flawSchema>;
export type LeakRecord = z.output<typeof leakRecordSchema>;

export const BLANK_RECORD: LeakRecord = {
  reopenedAtMs: 0,
  privateAtMs: 0,
  hasEverLeaked: false,
  findings: [],
};

export function flawKeyOf(flaw: Flaw): string {
  return JSON.stringify(Object.entries(flaw).sort());
}

export function mergeRecords(one: LeakRecord, other: LeakRecord): LeakRecord {
  const reopenedAtMs = Math.max(one.reopenedAtMs, other.reopenedAtMs);
  const keyed = [...one.findings, ...other.findings]
    .filter(({ atMs }) => atMs > reopenedAtMs)
    .map((finding) => {
      const { flaw, process } = finding;
      return { finding, key: JSON.stringify([flawKeyOf(flaw), process.version, process.start]) };
    })
    .sort((left, right) => right.finding.atMs - left.finding.atMs || compare(left.key, right.key));
  const newest = new Map<string, LeakRecord["findings"][number]>();
  for (const { key, finding } of keyed) if (!newest.has(key)) newest.set(key, finding);
  return {
    reopenedAtMs,
    privateAtMs: Math.max(one.privateAtMs, other.privateAtMs),
    hasEverLeaked: one.hasEverLeaked || other.hasEverLeaked,
    findings: [...newest.values()].slice(0, MAX_FINDINGS),
  };
}

/** Whether `record` already says all that `other` does. */
export function covers(record: LeakRecord, other: LeakRecord): boolean {
  const textWith = (added: LeakRecord): string => JSON.stringify(mergeRecords(record, added));
  return textWith(other) === textWith(BLANK_RECORD);
}

function compare(left: string, right: string): number {
  return Number(left > right) - Number(left < right);
}
