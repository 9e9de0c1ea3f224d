import { randomUUID } from "node:crypto";
import { z } from "zod";
import { parseJson } from "../../../proto/support/json.ts";
import type { Clock } from "../../core/clock.ts";
import type { Bulletin } from "../../state/bulletin.ts";
import type { Stay, Work } from "./queue.ts";
import type { ReplicaQueues } from "./replica-queues.ts";

const TOPIC = "work";
const HELLO_INTERVAL_MS = 1000;
/** A gateway that has been silent for this long is taken to have gone, with its requests. */
const SILENCE_MS = 5000;

const amount = z.number().nonnegative();
const workSchema = z.object({
  kind: z.enum(["paced", "free", "own"]),
  lane: z.string(),
  size: amount,
  maxOutputTokens: amount.optional(),
  stamp: amount.optional(),
});
const noteSchema = z.discriminatedUnion("is", [
  z.object({ is: z.literal("work"), id: amount, replica: z.string(), work: workSchema }),
  z.object({ is: z.literal("end"), id: amount, outputTokens: amount }),
  z.object({ is: z.literal("overrun"), replica: z.string(), lane: z.string(), spanMs: amount }),
  z.object({ is: z.literal("hello"), follows: z.array(z.string()), openIds: z.array(amount) }),
]);
const messageSchema = z.object({ from: z.string(), notes: z.array(noteSchema) });

type Note = z.output<typeof noteSchema>;

interface Peer {
  heardAtMs: number;
  readonly stays: Map<number, Stay>;
}

interface Followed {
  get(replica: string): ReplicaQueues | undefined;
  keys(): Iterable<string>;
}

/**
 * Keeps the queues of several gateways alike. Each tells the others what it sends to a replica that
 * they follow, and waits for no answer: a queue allows for work that it hears of a little late.
 */
export class PeerWork {
  readonly #id = randomUUID();
  readonly #bulletin: Bulletin;
  readonly #followed: Followed;
  readonly #clock: Clock;
  readonly #peers = new Map<string, Peer>();
  /** For each replica that another gateway follows, when it last said so. */
  readonly #askedAtMs = new Map<string, number>();
  readonly #openIds = new Set<number>();
  #lastId = 0;
  #notes: Note[] = [];
  #cancelHello: (() => void) | undefined;
  #isClosed = false;

  constructor(bulletin: Bulletin, followed: Followed, clock: Clock) {
    this.#bulletin = bulletin;
    this.#followed = followed;
    this.#clock = clock;
    bulletin.listen(TOPIC, (text) => this.#read(text));
  }

  get isLive(): boolean {
    return this.#bulletin.isLive;
  }

  isAskedFor(replica: string): boolean {
    return this.#askedAtMs.has(replica);
  }

  /** Says what this gateway follows, now and each second while there is anything to say or forget. */
  greet(): void {
    this.#cancelHello?.();
    this.#cancelHello = undefined;
    if (this.#isClosed) return;
    this.#forgetSilent();
    const follows = [...this.#followed.keys()];
    const hasNews = follows.length + this.#openIds.size > 0;
    if (hasNews) this.#tell({ is: "hello", follows, openIds: [...this.#openIds] });
    if (hasNews || this.#peers.size > 0) this.#greetLater();
  }

  /** The function returned tells of its end. */
  tellOfWork(replica: string, work: Work): ((outputTokens: number) => void) | undefined {
    if (!this.isAskedFor(replica)) return undefined;
    const id = ++this.#lastId;
    this.#openIds.add(id);
    this.#tell({ is: "work", id, replica, work });
    return (outputTokens) => {
      this.#openIds.delete(id);
      this.#tell({ is: "end", id, outputTokens });
    };
  }

  tellOfOverrun(replica: string, lane: string, spanMs: number): void {
    if (this.isAskedFor(replica)) this.#tell({ is: "overrun", replica, lane, spanMs });
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelHello?.();
  }

  #greetLater(): void {
    if (!this.#isClosed)
      this.#cancelHello ??= this.#clock.after(HELLO_INTERVAL_MS, () => this.greet(), true);
  }

  /** The notes of one turn of the event loop go together. */
  #tell(note: Note): void {
    if (this.#notes.push(note) > 1) return;
    setImmediate(() => {
      const notes = this.#notes;
      this.#notes = [];
      this.#bulletin.post(TOPIC, JSON.stringify({ from: this.#id, notes }));
    });
  }

  #read(text: string): void {
    const message = messageSchema.safeParse(parseJson(text)).data;
    if (message === undefined) return;
    const isNew = !this.#peers.has(message.from);
    const peer = this.#peers.get(message.from) ?? { heardAtMs: 0, stays: new Map() };
    peer.heardAtMs = this.#clock.nowMs();
    this.#peers.set(message.from, peer);
    for (const note of message.notes) this.#take(note, peer);
    if (isNew) this.greet();
  }

  #take(note: Note, peer: Peer): void {
    if (note.is === "work") {
      const stay = this.#followed.get(note.replica)?.add(note.work);
      if (stay !== undefined) peer.stays.set(note.id, stay);
    } else if (note.is === "end") {
      this.#end(peer, note.id, note.outputTokens);
    } else if (note.is === "overrun") {
      this.#followed.get(note.replica)?.expose(note.lane, note.spanMs);
    } else {
      for (const replica of note.follows) this.#askedAtMs.set(replica, peer.heardAtMs);
      // The note of an end may have been lost.
      const openIds = new Set(note.openIds);
      for (const id of peer.stays.keys()) if (!openIds.has(id)) this.#end(peer, id, 0);
    }
  }

  #end({ stays }: Peer, id: number, outputTokens: number): void {
    stays.get(id)?.end(this.#clock.nowMs(), outputTokens);
    stays.delete(id);
  }

  #forgetSilent(): void {
    const sinceMs = this.#clock.nowMs() - SILENCE_MS;
    for (const [replica, atMs] of this.#askedAtMs) {
      if (atMs < sinceMs) this.#askedAtMs.delete(replica);
    }
    for (const [name, peer] of this.#peers) {
      if (peer.heardAtMs >= sinceMs) continue;
      for (const id of peer.stays.keys()) this.#end(peer, id, 0);
      this.#peers.delete(name);
    }
  }
}
