import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { Clock } from "../../../../core/clock.ts";
import type { Bulletin } from "../../../../state/bulletin.ts";

export const ROOM_TOPIC = "context-room";
const BEAT_MS = 1000;
/** A gateway that is silent for this long has died, and the engine has dropped its requests. */
const MAX_SILENT_BEATS = 5;
const JOINING_POLL_MS = 20;

const bidSchema = z.object({ ticket: z.number(), tokens: z.number() });

const holdingsSchema = z.object({
  reservedTokens: z.number(),
  usedTokens: z.number(),
  /** For the request whose turn it is in that gateway. */
  turn: bidSchema.optional(),
  /** For a request of the gateway's own, which passes the queue. */
  pass: bidSchema.optional(),
});

export const reportSchema = holdingsSchema.extend({
  room: z.string(),
  gateway: z.string(),
  lastTicket: z.number(),
  /** The `lastTicket` that it has heard from each other gateway. */
  heard: z.record(z.string(), z.number()),
  /** It admits no more, so nobody waits for its answer. */
  hasLeft: z.boolean(),
});

export type Bid = z.output<typeof bidSchema>;
export type Holdings = z.output<typeof holdingsSchema>;
export type Report = z.output<typeof reportSchema>;

interface Peer extends Report {
  /** Counted and not timed, so that a stall of this process is not taken for another's death. */
  silentBeats: number;
  readonly lastPassTicket: number;
}

/** This gateway's side of a room. */
export interface Bidder {
  holdings(): Holdings;
  admitWaiting(): void;
}

/**
 * The other gateways on one shared context. A request bids for its tokens, and is let in only when
 * every gateway has heard the bid, and it fits beside their holdings and their earlier bids. So of two
 * that bid at once, at least one counts the other, and no bid waits for a later one. This is Ricart and
 * Agrawala's mutual exclusion, by amount. Each report is whole, so the next makes up for a lost one.
 */
export class RoomPeers {
  readonly #room: string;
  readonly #bulletin: Bulletin;
  readonly #clock: Clock;
  readonly #bidder: Bidder;
  readonly #id = randomUUID();
  readonly #peers = new Map<string, Peer>();
  #stage: "new" | "announced" | "joined" | "left" = "new";
  #lastTicket = 0;
  #reported: Holdings | undefined;
  #beatCount = 0;

  constructor(room: string, bulletin: Bulletin, clock: Clock, bidder: Bidder) {
    this.#room = room;
    this.#bulletin = bulletin;
    this.#clock = clock;
    this.#bidder = bidder;
    this.#join();
    clock.after(BEAT_MS, () => this.#beat(), true);
  }

  newBid(tokens: number): Bid {
    for (const { lastTicket } of this.#peers.values()) {
      this.#lastTicket = Math.max(this.#lastTicket, lastTicket);
    }
    return { ticket: ++this.#lastTicket, tokens };
  }

  haveHeard({ ticket }: Bid): boolean {
    const hasHeard = ({ heard }: Peer): boolean => (heard[this.#id] ?? 0) >= ticket;
    return this.#stage === "joined" && this.#present().every(hasHeard);
  }

  /**
   * A bid to pass counts no one's turn. So a turn must wait to learn what each gateway let in before
   * it heard of that bid.
   */
  get haveHeardOfPasses(): boolean {
    const present = this.#present();
    return present.every(({ gateway, lastPassTicket }) =>
      present.every(
        (other) => other.gateway === gateway || (other.heard[gateway] ?? 0) >= lastPassTicket,
      ),
    );
  }

  /** All that others could come to hold, with the bids that go before `turn`. */
  reservedAheadOf(turn: Bid): number {
    let tokens = 0;
    for (const peer of this.#peers.values()) {
      tokens += peer.reservedTokens + (peer.pass?.tokens ?? 0);
      tokens += this.#tokensIfEarlier(peer, peer.turn, turn);
    }
    return tokens;
  }

  /** What others hold now, with the bids that go before `pass`, or before one not yet made. */
  usedAheadOf(pass: Bid | undefined): number {
    let tokens = 0;
    for (const peer of this.#peers.values()) {
      tokens += peer.usedTokens + this.#tokensIfEarlier(peer, peer.pass, pass);
    }
    return tokens;
  }

  /** Tells the others, if there are any, of a change that could matter to them. */
  reportChange(): void {
    if (this.#peers.size === 0) return;
    const [now, before] = [this.#bidder.holdings(), this.#reported];
    const isSame = now.turn === before?.turn && now.pass === before?.pass;
    if (!isSame || now.reservedTokens !== before?.reservedTokens) this.#report();
  }

  receive(report: Report): void {
    const known = this.#peers.get(report.gateway);
    const isNews = known?.lastTicket !== report.lastTicket;
    // Its sender waits for an answer, even if nothing has changed here.
    if (isNews) this.#reported = undefined;
    const lastPassTicket = report.pass?.ticket ?? known?.lastPassTicket ?? 0;
    this.#peers.set(report.gateway, { ...report, silentBeats: 0, lastPassTicket });
    this.#bidder.admitWaiting();
  }

  /** What it holds still counts for a while, as the engine is slow to notice a hang-up. */
  leave(): void {
    this.#stage = "left";
    this.#report();
  }

  #present(): Peer[] {
    return [...this.#peers.values()].filter(({ hasLeft }) => !hasLeft);
  }

  #tokensIfEarlier({ gateway }: Peer, theirs: Bid | undefined, ours: Bid | undefined): number {
    if (theirs === undefined) return 0;
    const ticket = ours?.ticket ?? Number.POSITIVE_INFINITY;
    const isEarlier = theirs.ticket === ticket ? gateway < this.#id : theirs.ticket < ticket;
    return isEarlier ? theirs.tokens : 0;
  }

  /** Waits until every gateway on the store has answered, or would have if it used this server. */
  #join(): void {
    if (this.#stage === "left") return;
    const { isLive, otherCount } = this.#bulletin;
    if (isLive && this.#stage === "new") {
      this.#stage = "announced";
      this.#report();
    }
    const knowsAll = isLive && this.#present().length >= otherCount;
    if (knowsAll || this.#beatCount >= MAX_SILENT_BEATS) {
      this.#stage = "joined";
      this.#bidder.admitWaiting();
    } else {
      this.#clock.after(JOINING_POLL_MS, () => this.#join(), true);
    }
  }

  #beat(): void {
    if (this.#stage === "left") return;
    this.#beatCount++;
    for (const [id, peer] of this.#peers) {
      if (++peer.silentBeats > MAX_SILENT_BEATS) this.#peers.delete(id);
    }
    this.#bidder.admitWaiting();
    this.#report();
    this.#clock.after(BEAT_MS, () => this.#beat(), true);
  }

  #report(): void {
    const hasLeft = this.#stage === "left";
    const holdings = this.#bidder.holdings();
    const heard = [...this.#peers].map(([id, { lastTicket }]) => [id, lastTicket]);
    const report: Report = {
      ...holdings,
      ...(hasLeft && { turn: undefined, pass: undefined }),
      room: this.#room,
      gateway: this.#id,
      lastTicket: this.#lastTicket,
      heard: Object.fromEntries(heard),
      hasLeft,
    };
    this.#reported = holdings;
    this.#bulletin.post(ROOM_TOPIC, JSON.stringify(report));
  }
}
