import { LRUCache } from "lru-cache";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import type { RecordStore } from "../../state/records/record-store.ts";
import { type Found, type RecordKey, Records } from "../../state/records/records.ts";
import { END_USER_ROOM, endUserKeyOf, type SessionName } from "../sessions/session-name.ts";
import { ADDRESS_LIFETIME_MS, lapseOf, Marks, recordSchema, type StoredRecord } from "./marks.ts";
import { phrasesIn, phrasesOf, piecesOf } from "./phrases.ts";

/** Of a longer turn, this much of each end is remembered. */
const TURN_END_CHARACTERS = 16_384;
const MAX_REMEMBERED_RECORDS = 100_000;

/** A user turn that has just arrived. `voice` names the sources that its policy gives such turns. */
export interface NewTurns {
  readonly voice: string;
  readonly texts: readonly string[];
}

/** Says whether a value in a user turn is a person's own. */
export interface Authors {
  isPersons(value: string | number, voice: string, isNewTurn: boolean): boolean;
}

export const UNKNOWN_AUTHORS: Authors = { isPersons: () => false };

/**
 * Who wrote what first, for each end user and across sessions. A runtime may put a model's words
 * in any user turn, as a sub-agent's prompt or a summary, and nothing in the request shows it.
 */
export class Authorship {
  readonly #records: Records<StoredRecord>;
  /** Until when each record must be there, against a store that loses one and does not show it. */
  readonly #remembered = new LRUCache<string, number>({
    maxSize: MAX_REMEMBERED_RECORDS,
    sizeCalculation: () => 1,
  });

  constructor(store: RecordStore | undefined, clock: Clock) {
    const room = { maxCount: END_USER_ROOM, whenFull: "refuse" } as const;
    this.#records = new Records(store, { name: "authorship", schema: recordSchema, room }, clock);
  }

  async authorsFor(name: SessionName): Promise<Authors> {
    const own = await this.#read(keyOf(name));
    const unnamed = name.endUser === undefined ? undefined : await this.#read(keyOf(name, false));
    return {
      isPersons: (value, voice, isNewTurn) =>
        phrasesOf(value).every((phrase) => own.hasSaid(voice, phrase)) ||
        (isNewTurn && !mayBeModels(String(value), own, unnamed)),
    };
  }

  /** Stores what is a person's own in `turns`, and then the pieces of a reply, with their lifetimes. */
  async note(
    name: SessionName,
    turns: NewTurns | undefined,
    pieces: ReadonlyMap<string, number>,
  ): Promise<void> {
    const unnamed =
      name.endUser === undefined
        ? undefined
        : await this.#change(keyOf(name, false), (marks) => marks.noteEndUser());
    const phrases = new Set(phrasesIn(endsOf(turns?.texts.join("\n") ?? "")));
    await this.#change(keyOf(name), (marks) => {
      const { voice = "" } = turns ?? {};
      const isOwn = (phrase: string): boolean =>
        marks.hasSaid(voice, phrase) || !mayBeModels(phrase, marks, unnamed);
      for (const phrase of [...phrases].filter(isOwn)) marks.say(voice, phrase);
      for (const [piece, lifetimeMs] of pieces) marks.write(piece, lifetimeMs);
    });
  }

  async #read(key: RecordKey): Promise<Marks> {
    return this.#marksIn(key, await this.#records.read(key));
  }

  async #change(key: RecordKey, change: (marks: Marks) => void): Promise<Marks> {
    let marks: Marks | undefined;
    await this.#records.update(key, (found) => {
      marks = this.#marksIn(key, found);
      change(marks);
      const expiresAtMs = lapseOf(ADDRESS_LIFETIME_MS);
      const isKept =
        !marks.isChanged && (found.expiresAtMs ?? 0) > CALENDAR.nowMs() + ADDRESS_LIFETIME_MS;
      return isKept ? undefined : { value: marks.record, expiresAtMs };
    });
    this.#remembered.set(key.owner + key.id, CALENDAR.nowMs() + ADDRESS_LIFETIME_MS);
    return marks as Marks;
  }

  #marksIn(key: RecordKey, { value, isSuspect }: Found<StoredRecord>): Marks {
    const dueUntilMs = this.#remembered.get(key.owner + key.id) ?? 0;
    const isMissed = value === undefined && dueUntilMs > CALENDAR.nowMs();
    return new Marks(value, isSuspect || isMissed);
  }
}

function keyOf(name: SessionName, isOwn = true): RecordKey {
  return endUserKeyOf({ owner: name.owner, id: "all" }, isOwn ? name.endUser : undefined);
}

/** A sub-agent may name the end user where its planner did not, or the other way round. */
function mayBeModels(text: string, own: Marks, unnamed: Marks | undefined): boolean {
  if (own.isIncomplete || own.hasEndUsers || unnamed?.isIncomplete) return true;
  // A runtime may put these before a host that a model gave it.
  return piecesOf(text.replace(/^(https?:\/\/|mailto:)?(www\.)?/i, "")).every(
    (piece) => own.hasWritten(piece) || unnamed?.hasWritten(piece),
  );
}

/** People put what they ask before or after what they paste. */
function endsOf(text: string): string {
  if (text.length <= 2 * TURN_END_CHARACTERS) return text;
  const [start, end] = [text.slice(0, TURN_END_CHARACTERS), text.slice(-TURN_END_CHARACTERS)];
  // Part of a word is not something that anyone has said.
  return [...start.split(/\s/).slice(0, -1), ...end.split(/\s/).slice(1)].join(" ");
}
