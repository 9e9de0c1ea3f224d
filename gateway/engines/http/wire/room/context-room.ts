import { FairQueue, type QueuePath } from "../../../../../proto/support/fair-queue.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { type Clock, SYSTEM_CLOCK } from "../../../../core/clock.ts";
import type { Bid, Bidder, Holdings, RoomPeers } from "./room-peers.ts";

/** llama.cpp looks for closed connections once a second. */
const HANG_UP_MS = 1500;
/** Covers what replies write while a request of the gateway's own runs, and text that a parser holds. */
const GROWTH_MARGIN_TOKENS = 256;
const OWN_PATH: QueuePath = [""];

export interface Need {
  readonly promptTokens: number;
  /** Absent for a reply that may fill the context. */
  readonly maxOutputTokens: number | undefined;
  /** Absent for the gateway's own requests. */
  readonly path?: QueuePath;
}

/** One request's part of the context. */
export interface Room {
  noteToken(): void;
  /** With `isRunning`, the engine has been told to stop but may not have yet. */
  release(isRunning: boolean): void;
}

interface Claim {
  readonly path: QueuePath;
  readonly tokens: number;
  readonly promptTokens: number;
  /** Its bids to other gateways, for its turn and for passing the queue. */
  turn?: Bid;
  pass?: Bid;
  admit(): void;
}

type FindPeers = (bidder: Bidder) => RoomPeers | undefined;

/**
 * By default llama.cpp's slots share one context, and when that overflows it fails every request in
 * it. So a request waits here until all that it could come to hold is free.
 */
export class ContextRoom {
  /** Only while it has a capacity, and a way to reach other gateways. */
  peers: RoomPeers | undefined;
  #capacityTokens: number | undefined;
  readonly #clock: Clock;
  readonly #findPeers: FindPeers | undefined;
  readonly #queue: FairQueue<Claim>;
  /** Whose turn it is. Nothing passes it, or small requests could keep a large one out for ever. */
  #next: Claim | undefined;
  readonly #own = new Set<Claim>();
  #reservedTokens = 0;
  #usedTokens = 0;

  constructor(clock: Clock = SYSTEM_CLOCK, findPeers?: FindPeers) {
    this.#clock = clock;
    this.#findPeers = findPeers;
    this.#queue = new FairQueue(() => clock.nowMs());
  }

  /** Absent where each slot has a context of its own. */
  get capacityTokens(): number | undefined {
    return this.#capacityTokens;
  }

  set capacityTokens(tokens: number | undefined) {
    this.#capacityTokens = tokens;
    const bidder = { holdings: () => this.#holdings(), admitWaiting: () => this.#admitWaiting() };
    if (tokens === undefined) this.leavePeers();
    else this.peers ??= this.#findPeers?.(bidder);
    this.#admitWaiting();
  }

  leavePeers(): void {
    this.peers?.leave();
    this.peers = undefined;
  }

  /** Seats on the replica bound how many can wait, and `signal` how long. */
  take(need: Need, signal: Signal): Promise<Room | undefined> {
    const { promptTokens, maxOutputTokens = Number.POSITIVE_INFINITY, path = OWN_PATH } = need;
    const capacityTokens = this.capacityTokens ?? 0;
    // The engine refuses such a prompt without computing any of it.
    if (promptTokens >= capacityTokens) return Promise.resolve(undefined);
    const tokens = Math.min(promptTokens + maxOutputTokens, capacityTokens);

    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const admit = (): void => {
        signal.removeEventListener("abort", onAbort);
        resolve(this.#occupy(claim));
      };
      const claim: Claim = { path, tokens, promptTokens, admit };
      const onAbort = (): void => {
        this.#queue.remove(path, claim);
        this.#own.delete(claim);
        if (this.#next === claim) this.#next = undefined;
        reject(signal.reason);
        this.#admitWaiting();
      };
      signal.addEventListener("abort", onAbort);
      this.#queue.add(path, claim);
      if (path === OWN_PATH) this.#own.add(claim);
      this.#admitWaiting();
    });
  }

  #admitWaiting(): void {
    const capacityTokens = this.capacityTokens ?? Number.POSITIVE_INFINITY;
    for (this.#next ??= this.#queue.take(); this.#next; this.#next = this.#queue.take()) {
      if (!this.#mayTakeTurn(this.#next, capacityTokens - this.#reservedTokens)) break;
      this.#next.admit();
    }
    // A probe is many short requests. If each waited for a long reply, its verdict would run out.
    for (const claim of this.#own) {
      if (!this.#mayPass(claim, capacityTokens - this.#usedTokens - GROWTH_MARGIN_TOKENS)) break;
      this.#queue.remove(claim.path, claim);
      if (this.#next === claim) this.#next = undefined;
      claim.admit();
    }
    this.peers?.reportChange();
  }

  #mayTakeTurn(claim: Claim, freeTokens: number): boolean {
    const { peers } = this;
    if (peers === undefined) return claim.tokens <= freeTokens;
    claim.turn ??= peers.newBid(claim.tokens);
    const [firstOwn] = this.#own;
    const passingTokens = firstOwn === claim ? 0 : (firstOwn?.pass?.tokens ?? 0);
    const fits = claim.tokens + passingTokens + peers.reservedAheadOf(claim.turn) <= freeTokens;
    return fits && peers.haveHeard(claim.turn) && peers.haveHeardOfPasses;
  }

  /** It bids only while it seems to fit, so that the answers say what is in use at that moment. */
  #mayPass(claim: Claim, freeTokens: number): boolean {
    const { peers } = this;
    if (peers === undefined) return claim.tokens <= freeTokens;
    const fits = claim.tokens + peers.usedAheadOf(claim.pass) <= freeTokens;
    claim.pass = fits ? (claim.pass ?? peers.newBid(claim.tokens)) : undefined;
    return claim.pass !== undefined && peers.haveHeard(claim.pass);
  }

  #holdings(): Holdings {
    const [firstOwn] = this.#own;
    return {
      reservedTokens: this.#reservedTokens,
      usedTokens: this.#usedTokens,
      turn: this.#next?.turn,
      pass: firstOwn?.pass,
    };
  }

  #occupy(claim: Claim): Room {
    this.#own.delete(claim);
    const endTurn = this.#queue.start(claim.path);
    let usedTokens = claim.promptTokens;
    this.#reservedTokens += claim.tokens;
    this.#usedTokens += usedTokens;
    const free = (): void => {
      endTurn();
      this.#reservedTokens -= claim.tokens;
      this.#usedTokens -= usedTokens;
      this.#admitWaiting();
    };
    return {
      noteToken: () => {
        usedTokens++;
        this.#usedTokens++;
      },
      release: (isRunning) => (isRunning ? void this.#clock.after(HANG_UP_MS, free) : free()),
    };
  }
}
