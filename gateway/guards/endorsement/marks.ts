import { hash, randomBytes } from "node:crypto";
import { z } from "zod";

const HOUR_MS = 60 * 60_000;
/** Models write most plain words and small numbers sooner or later, and people need them back. */
export const WORD_LIFETIME_MS = 24 * HOUR_MS;
export const ADDRESS_LIFETIME_MS = 30 * WORD_LIFETIME_MS;
export const MAX_WRITTEN_PIECES = 32_768;
const MAX_SAID_PHRASES = 16_384;
const MARK_LENGTH = 8;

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
  return Math.ceil((Date.now() + lifetimeMs + 1) / stepMs) * stepMs;
}

/** One end user's record of who wrote what, unpacked. It holds digests, and no text. */
export class Marks {
  isChanged = false;
  readonly #salt: string;
  readonly #written = new Map<string, number>();
  readonly #said: Set<string>;
  #incompleteUntilMs: number;
  #hasEndUsersUntilMs: number;

  constructor(stored: StoredRecord | undefined, isLost: boolean) {
    this.#salt = stored?.salt ?? randomBytes(16).toString("base64url");
    this.#said = new Set(marksIn(stored?.said ?? ""));
    this.#incompleteUntilMs = stored?.incompleteUntilMs ?? 0;
    this.#hasEndUsersUntilMs = stored?.hasEndUsersUntilMs ?? 0;
    for (const [lapsesAtMs, marks] of stored?.written ?? []) {
      if (lapsesAtMs <= Date.now()) continue;
      for (const mark of marksIn(marks)) this.#written.set(mark, lapsesAtMs);
    }
    if (isLost) {
      this.#incompleteUntilMs = Math.max(this.#incompleteUntilMs, lapseOf(WORD_LIFETIME_MS));
      this.isChanged = true;
    }
  }

  get isIncomplete(): boolean {
    return this.#incompleteUntilMs > Date.now();
  }

  get hasEndUsers(): boolean {
    return this.#hasEndUsersUntilMs > Date.now();
  }

  /** What there is no room for leaves the record incomplete for as long as it would have lasted. */
  get record(): StoredRecord {
    const longestFirst = [...this.#written].sort(([, left], [, right]) => right - left);
    const [, droppedUntilMs = 0] = longestFirst[MAX_WRITTEN_PIECES] ?? [];
    const written = new Map<number, string>();
    for (const [mark, lapsesAtMs] of longestFirst.slice(0, MAX_WRITTEN_PIECES)) {
      written.set(lapsesAtMs, (written.get(lapsesAtMs) ?? "") + mark);
    }
    return {
      salt: this.#salt,
      written: [...written],
      said: [...this.#said].slice(-MAX_SAID_PHRASES).join(""),
      incompleteUntilMs: Math.max(this.#incompleteUntilMs, droppedUntilMs),
      hasEndUsersUntilMs: this.#hasEndUsersUntilMs,
    };
  }

  hasSaid(voice: string, phrase: string): boolean {
    return this.#said.has(this.#markOf(voice + phrase));
  }

  hasWritten(piece: string): boolean {
    return this.#written.has(this.#markOf(piece));
  }

  say(voice: string, phrase: string): void {
    const mark = this.#markOf(voice + phrase);
    this.#said.delete(mark);
    this.#said.add(mark);
    this.isChanged = true;
  }

  write(piece: string, lifetimeMs: number): void {
    const [mark, lapsesAtMs] = [this.#markOf(piece), lapseOf(lifetimeMs)];
    if ((this.#written.get(mark) ?? 0) >= lapsesAtMs) return;
    this.#written.set(mark, lapsesAtMs);
    this.isChanged = true;
  }

  noteEndUser(): void {
    const untilMs = lapseOf(WORD_LIFETIME_MS);
    this.isChanged ||= untilMs > this.#hasEndUsersUntilMs;
    this.#hasEndUsersUntilMs = untilMs;
  }

  #markOf(text: string): string {
    return hash("sha256", this.#salt + text, "base64url").slice(0, MARK_LENGTH);
  }
}

function marksIn(text: string): string[] {
  return Array.from({ length: text.length / MARK_LENGTH }, (_, index) =>
    text.slice(index * MARK_LENGTH, (index + 1) * MARK_LENGTH),
  );
}
