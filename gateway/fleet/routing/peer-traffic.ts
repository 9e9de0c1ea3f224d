import { randomUUID } from "node:crypto";
import { z } from "zod";
import { parseJson } from "../../../proto/support/json.ts";
import type { Clock } from "../../core/clock.ts";
import type { Bulletin } from "../../state/bulletin.ts";
import type { EngineReports } from "./engine-reports.ts";
import type { Entry, RouteMemory } from "./route-memory.ts";
import { keep, NO_WORK, plus, type Work } from "./work.ts";

const TOPIC = "routes";
/** News waits this long after a message, which bounds what a busy gateway makes the others read. */
const PAUSE_MS = 20;
const BEAT_MS = 1000;
/** A gateway that has been silent for this long is taken to have gone, with its requests. */
const SILENCE_MS = 5000;
const FORGET_PEER_AFTER_MS = 600_000;
/** A history is under 1 MB, and a gateway sends at most one in this time. */
const MAX_HISTORY_ENTRIES = 32_768;
const HISTORY_PAUSE_MS = 5000;

const amount = z.number().nonnegative();
const entriesSchema = z.array(z.tuple([z.string(), z.array(z.tuple([amount, amount]))]));
const messageSchema = z.object({
  from: z.string(),
  number: amount,
  /** The sender's own, on each account that has changed, or on all of them in a beat. */
  work: z.array(z.tuple([z.string(), z.tuple([amount, amount, amount])])),
  isBeat: z.boolean(),
  entries: entriesSchema,
  reports: z.array(z.tuple([z.string(), amount])),
  /** The gateways whose history the sender wants, since it has missed messages of theirs. */
  asks: z.array(z.string()),
  history: entriesSchema.optional(),
});

type Message = z.output<typeof messageSchema>;
type TenantEntries = [tenant: string, entries: Entry[]];

interface Knowledge {
  readonly memory: RouteMemory;
  readonly ownWork: ReadonlyMap<string, Work>;
  readonly reports: EngineReports;
}

interface Peer {
  heardAtMs: number;
  lastNumber: number;
  readonly work: Map<string, Work>;
}

/** Tells the other gateways where this one sends requests, and hears the same. No request waits for it. */
export class PeerTraffic {
  readonly #id = randomUUID();
  readonly #bulletin: Bulletin;
  readonly #memory: RouteMemory;
  readonly #ownWork: ReadonlyMap<string, Work>;
  readonly #reports: EngineReports;
  readonly #clock: Clock;
  readonly #peers = new Map<string, Peer>();
  /** The sum over all peers, by account. */
  readonly #work = new Map<string, Work>();
  readonly #changedAccounts = new Set<string>();
  #entries: TenantEntries[] = [];
  #newReports: [replica: string, cost: number][] = [];
  #asks: string[] = [];
  #lastNumber = 0;
  #hasAsked = false;
  #isAsked = false;
  #historyDueAtMs = 0;
  #cancelPause: (() => void) | undefined;
  #cancelBeat: (() => void) | undefined;
  #isClosed = false;

  constructor(bulletin: Bulletin, { memory, ownWork, reports }: Knowledge, clock: Clock) {
    this.#bulletin = bulletin;
    this.#memory = memory;
    this.#ownWork = ownWork;
    this.#reports = reports;
    this.#clock = clock;
    bulletin.listen(TOPIC, (text) => this.#read(text));
  }

  workOn(account: string): Work | undefined {
    return this.#work.get(account);
  }

  tellOfWork(account: string): void {
    if (this.#passesUnheard()) return;
    this.#changedAccounts.add(account);
    this.#tellNews();
  }

  tellOfEntries(tenant: string, entries: Entry[]): void {
    if (this.#passesUnheard()) return;
    this.#entries.push([tenant, entries]);
    this.#tellNews();
  }

  tellOfReport(replica: string, cost: number): void {
    this.#newReports.push([replica, cost]);
    this.#tellNews();
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelPause?.();
    this.#cancelBeat?.();
  }

  /** With no other gateway, a request's news only takes a number, as its message would have. */
  #passesUnheard(): boolean {
    if (this.#bulletin.otherCount > 0) return false;
    this.#lastNumber++;
    this.#beatLater();
    return true;
  }

  #tellNews(): void {
    const lists = [this.#entries, this.#newReports, this.#asks];
    const hasNews = this.#changedAccounts.size > 0 || lists.some(({ length }) => length > 0);
    if (this.#cancelPause || this.#isClosed || !hasNews) return;
    this.#post(false);
    this.#beatLater();
    if (this.#bulletin.otherCount === 0) return;
    const resume = (): void => {
      this.#cancelPause = undefined;
      this.#tellNews();
    };
    this.#cancelPause = this.#clock.after(PAUSE_MS, resume, true);
  }

  /** Beats begin with the first news, so gateways whose models have one replica never send any. */
  #beatLater(): void {
    if (this.#isClosed) return;
    const beat = (): void => {
      this.#cancelBeat = undefined;
      this.#forgetSilent();
      this.#post(true);
      this.#beatLater();
    };
    this.#cancelBeat ??= this.#clock.after(BEAT_MS, beat, true);
  }

  /** A message that nobody hears still takes a number, so that a later listener knows to ask. */
  #post(isBeat: boolean): void {
    const news = { from: this.#id, number: ++this.#lastNumber, isBeat, asks: this.#asks };
    if (this.#bulletin.otherCount > 0) {
      const accounts = isBeat ? this.#ownWork.keys() : this.#changedAccounts;
      const work = Array.from(accounts, (each) => [each, this.#ownWork.get(each) ?? NO_WORK]);
      const message = {
        ...news,
        work,
        entries: this.#entries,
        reports: this.#newReports,
        history: this.#historyIfDue(),
      };
      this.#bulletin.post(TOPIC, JSON.stringify(message));
    }
    this.#changedAccounts.clear();
    this.#entries = [];
    this.#newReports = [];
    this.#asks = [];
  }

  #historyIfDue(): TenantEntries[] | undefined {
    if (!this.#isAsked || this.#clock.nowMs() < this.#historyDueAtMs) return undefined;
    this.#isAsked = false;
    this.#historyDueAtMs = this.#clock.nowMs() + HISTORY_PAUSE_MS;
    return this.#memory.newest(MAX_HISTORY_ENTRIES);
  }

  #read(text: string): void {
    const message = messageSchema.safeParse(parseJson(text)).data;
    if (message === undefined || this.#isClosed) return;
    const peer = this.#follow(message);
    if (message.isBeat) this.#dropWorkOf(peer);
    for (const [account, work] of message.work) this.#setWork(peer, account, work);
    for (const [replica, cost] of message.reports) this.#reports.set(replica, cost);
    for (const [tenant, entries] of message.history ?? []) {
      // What this gateway holds may be newer.
      const missing = entries.filter(([id]) => this.#memory.get(tenant, id) === undefined);
      for (const entry of missing) this.#memory.set(tenant, entry);
    }
    for (const [tenant, entries] of message.entries) {
      for (const entry of entries) this.#memory.set(tenant, entry);
    }
    if (message.asks.includes(this.#id)) {
      this.#isAsked = true;
      this.#post(true);
    }
    this.#tellNews();
    this.#beatLater();
  }

  /** Any one gateway's history has all that came before this one started. */
  #follow({ from, number }: Message): Peer {
    const known = this.#peers.get(from);
    const peer = known ?? { heardAtMs: 0, lastNumber: 0, work: new Map() };
    const hasMissed = number > peer.lastNumber + 1;
    if (hasMissed && (known !== undefined || !this.#hasAsked)) {
      this.#asks.push(from);
      this.#hasAsked = true;
    }
    peer.heardAtMs = this.#clock.nowMs();
    peer.lastNumber = number;
    this.#peers.set(from, peer);
    return peer;
  }

  #setWork(peer: Peer, account: string, work: Work): void {
    const others = plus(this.#work.get(account) ?? NO_WORK, peer.work.get(account) ?? NO_WORK, -1);
    keep(this.#work, account, plus(others, work));
    keep(peer.work, account, work);
  }

  #dropWorkOf(peer: Peer): void {
    for (const account of peer.work.keys()) this.#setWork(peer, account, NO_WORK);
  }

  #forgetSilent(): void {
    for (const [id, peer] of this.#peers) {
      const silenceMs = this.#clock.nowMs() - peer.heardAtMs;
      if (silenceMs > SILENCE_MS) this.#dropWorkOf(peer);
      if (silenceMs > FORGET_PEER_AFTER_MS) this.#peers.delete(id);
    }
  }
}
