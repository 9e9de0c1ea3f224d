import { hash, randomBytes } from "node:crypto";
import { z } from "zod";
import { CALENDAR } from "../../core/calendar.ts";
import { MARK_LENGTH, MarkList } from "./mark-list.ts";

const HOUR_MS = 60 * 60_000;
/** Models write most plain words and small numbers sooner or later, and people need them back. */
export const WORD_LIFETIME_MS = 24 * HOUR_MS;
export const ADDRESS_LIFETIME_MS = 30 * WORD_LIFETIME_MS;
export const MAX_WRITTEN_PIECES = 32_768;
const MAX_SAID_PHRASES = 16_384;

export const recordSchema = z.object({
  /** So that no one can search for two texts with one mark. */
  salt: z.string(),
  /** The marks of what models have written, run together, by when they lapse. */
  written: z.array(z.tuple([z.number(), z.string()])),
  /** The marks of what a person said before any model wrote it. The latest come last. */
  said: z.string(),
  /** Until then, models may have written anything. */
  incompleteUntilMs: z.number(),
  /** Until then, they have written more for end users, which only those users' records hold. */
  hasEndUsersUntilMs: z.number(),
});

export type StoredRecord = z.output<typeof recordSchema>;

/** Rounded up, so that most replies renew nothing. */
export function lapseOf(lifetimeMs: number): number {
  const stepMs = lifetimeMs / 24;
  return Math.ceil((CALENDAR.nowMs() + lifetimeMs + 1) / stepMs) * stepMs;
}

/** One end user's record of who wrote what. It holds digests, and no text. */
export class Marks {
  isChanged = false;
  readonly #salt: string;
  /** By when they lapse. */
  readonly #written = new Map<number, MarkList>();
  readonly #said: MarkList;
  #incompleteUntilMs: number;
  #hasEndUsersUntilMs: number;

  constructor(stored: StoredRecord | undefined, isLost: boolean) {
    this.#salt = stored?.salt ?? randomBytes(16).toString("base64url");
    this.#said = new MarkList(stored?.said);
    this.#incompleteUntilMs = stored?.incompleteUntilMs ?? 0;
    this.#hasEndUsersUntilMs = stored?.hasEndUsersUntilMs ?? 0;
    for (const [lapsesAtMs, marks] of stored?.written ?? []) {
      if (lapsesAtMs > CALENDAR.nowMs()) this.#written.set(lapsesAtMs, new MarkList(marks));
    }
    if (isLost) {
      this.#incompleteUntilMs = Math.max(this.#incompleteUntilMs, lapseOf(WORD_LIFETIME_MS));
      this.isChanged = true;
    }
  }

  get isIncomplete(): boolean {
    return this.#incompleteUntilMs > CALENDAR.nowMs();
  }

  get hasEndUsers(): boolean {
    return this.#hasEndUsersUntilMs > CALENDAR.nowMs();
  }

  /** What there is no room for leaves the record incomplete for as long as it would have lasted. */
  get record(): StoredRecord {
    const longestFirst = [...this.#written].sort(([left], [right]) => right - left);
    const written: StoredRecord["written"] = [];
    let room = MAX_WRITTEN_PIECES * MARK_LENGTH;
    let droppedUntilMs = 0;
    for (const [lapsesAtMs, { packed }] of longestFirst) {
      const kept = packed.slice(0, room);
      if (kept !== "") written.push([lapsesAtMs, kept]);
      if (packed.length > room) droppedUntilMs ||= lapsesAtMs;
      room -= kept.length;
    }
    return {
      salt: this.#salt,
      written,
      said: this.#said.packed.slice(-MAX_SAID_PHRASES * MARK_LENGTH),
      incompleteUntilMs: Math.max(this.#incompleteUntilMs, droppedUntilMs),
      hasEndUsersUntilMs: this.#hasEndUsersUntilMs,
    };
  }

  hasSaid(voice: string, phrase: string): boolean {
    return this.#said.has(this.#markOf(voice + phrase));
  }

  hasWritten(piece: string): boolean {
    return this.#listWith(this.#markOf(piece)) !== undefined;
  }

  say(voice: string, phrase: string): void {
    this.#said.putLast(this.#markOf(voice + phrase));
    this.isChanged = true;
  }

  write(piece: string, lifetimeMs: number): void {
    const [mark, lapsesAtMs] = [this.#markOf(piece), lapseOf(lifetimeMs)];
    const [earlierMs = 0, earlier] = this.#listWith(mark) ?? [];
    if (earlierMs >= lapsesAtMs) return;
    earlier?.delete(mark);
    const list = this.#written.get(lapsesAtMs) ?? new MarkList();
    this.#written.set(lapsesAtMs, list);
    list.putLast(mark);
    this.isChanged = true;
  }

  noteEndUser(): void {
    const untilMs = lapseOf(WORD_LIFETIME_MS);
    this.isChanged ||= untilMs > this.#hasEndUsersUntilMs;
    this.#hasEndUsersUntilMs = untilMs;
  }

  #listWith(mark: string): [number, MarkList] | undefined {
    for (const entry of this.#written) if (entry[1].has(mark)) return entry;
    return undefined;
  }

  #markOf(text: string): string {
    return hash("sha256", this.#salt + text, "base64url").slice(0, MARK_LENGTH);
  }
}
