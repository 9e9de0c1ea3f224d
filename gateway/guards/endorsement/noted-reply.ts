import type { EventStream, GenerationEvent, OutputEvent } from "../../core/events.ts";
import { ADDRESS_LIFETIME_MS, WORD_LIFETIME_MS } from "./marks.ts";
import { piecesWrittenIn } from "./phrases.ts";

/** Past this much text with no white space, it is read as if it had some. */
const MAX_WORD_CHARACTERS = 8192;
/** More than any value that steers a call, so that such a reading splits none. */
const OVERLAP_CHARACTERS = 2048;
const MAX_UNSTORED_PIECES = 4096;
const MAX_BATCH_EVENTS = 128;
const MAX_KNOWN_PIECES = 32_768;

type Note = (pieces: ReadonlyMap<string, number>) => Promise<void>;

/**
 * Has all that a model writes stored as a model's. A call, the end of the reply and, in a stream,
 * the end of an address leave only once that is done.
 */
export async function* notedEvents(
  events: EventStream,
  isStreamed: boolean,
  note: Note,
): EventStream {
  const reply = new WrittenReply(note);
  const held: GenerationEvent[] = [];
  try {
    for await (const event of events) {
      held.push(event);
      if (event.kind === "finish") {
        await reply.end();
      } else {
        reply.add(event);
        if (isStreamed && reply.hasAddress && held.length <= reply.batchEventCount) continue;
        if (event.kind === "toolCall" || reply.isFull || (isStreamed && reply.hasAddress)) {
          await reply.store();
        }
      }
      yield* held.splice(0);
    }
  } finally {
    // The client may keep what it got of a reply that broke off.
    await reply.end().catch(() => {});
  }
}

class WrittenReply {
  hasAddress = false;
  readonly #note: Note;
  /** The last word of each kind of text, which the next event may go on with. */
  readonly #unfinished = new Map<OutputEvent["kind"], string>();
  readonly #known = new Map<string, number>();
  #unstored = new Map<string, number>();
  #storeCount = 0;

  constructor(note: Note) {
    this.#note = note;
  }

  get isFull(): boolean {
    return this.#unstored.size > MAX_UNSTORED_PIECES;
  }

  /** A reply that is full of addresses is stored in ever larger batches, and not once for each. */
  get batchEventCount(): number {
    return Math.min(this.#storeCount, MAX_BATCH_EVENTS);
  }

  /** By now a call is whole. */
  add({ kind, text: added }: OutputEvent): void {
    const text = (this.#unfinished.get(kind) ?? "") + added;
    const wordStart = Math.max(text.lastIndexOf(" "), text.lastIndexOf("\n")) + 1;
    if (kind === "toolCall") {
      this.#read(text);
    } else if (text.length - wordStart > MAX_WORD_CHARACTERS) {
      this.#read(text);
      this.#unfinished.set(kind, text.slice(-OVERLAP_CHARACTERS));
    } else {
      this.#read(text.slice(0, wordStart));
      this.#unfinished.set(kind, text.slice(wordStart));
    }
  }

  async end(): Promise<void> {
    for (const word of this.#unfinished.values()) this.#read(word);
    this.#unfinished.clear();
    await this.store();
  }

  async store(): Promise<void> {
    if (this.#storeCount > 0 && this.#unstored.size === 0) return;
    await this.#note(this.#unstored);
    this.#unstored = new Map();
    this.#storeCount++;
    this.hasAddress = false;
    if (this.#known.size > MAX_KNOWN_PIECES) this.#known.clear();
  }

  #read(text: string): void {
    for (const [piece, isAddress] of text === "" ? [] : piecesWrittenIn(text)) {
      const lifetimeMs = isAddress ? ADDRESS_LIFETIME_MS : WORD_LIFETIME_MS;
      if ((this.#known.get(piece) ?? 0) >= lifetimeMs) continue;
      this.#known.set(piece, lifetimeMs);
      this.#unstored.set(piece, lifetimeMs);
      this.hasAddress ||= isAddress;
    }
  }
}
