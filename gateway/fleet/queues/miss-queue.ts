import { SLACK_MS } from "../../../proto/config/padding.ts";
import type { Clock } from "../../core/clock.ts";
import { estimatedTokens, latencyMs, promptMs, stepMs } from "./costs.ts";
import { Lineup } from "./lineup.ts";
import type { Opening, Queue, QueueTerms, Stay, Ticket, Work } from "./queue.ts";

/** How far unpadded prompts may run ahead of their share, and an unpadded reply outstay its end. */
export const MAX_LAG_MS = 10_000;
/** Of the queue's time. With more, padded streams would hardly move. */
const FREE_SHARE = 0.5;

interface Entry {
  readonly isPaced: boolean;
  readonly stamp: number | undefined;
  readonly tokens: number;
  readonly promptMs: number;
  /** Added to its own wait. It is negative for the idle time that passed while it was counted. */
  readonly extraMs: number;
  /** The steps of its prompt, and the longest time of its reply, less what `#mixingMs` has charged. */
  chunkCount: number;
  replyMs: number;
  admit?(atMs: number): void;
  /** Once it has a place: the idle time, and about the step, at which its first token is due. */
  first?: { readonly idleMs: number; readonly step: number };
  /** Once the engine is done with it. */
  ended?: { readonly outputTokens: number; readonly dropAtMs: number };
}

/**
 * A replica as it would run if every prompt were a miss.
 *
 * Engines order their work in different ways, and a later prompt may share a step with an earlier
 * one or pass it. But none rests while it has work. So here no token is made while any prompt is
 * left, which is late enough for every order.
 */
export class MissQueue implements Queue {
  terms: QueueTerms;
  readonly #clock: Clock;
  readonly #onGivingUp: () => void;
  readonly #places = new Lineup<Entry>(
    () => this.terms.placeCount,
    (entry) => this.#startPrompt(entry),
  );
  /** Paced work is sent in its turn, since an engine might hand out its places in another order. */
  readonly #gate = new Lineup<Entry>(
    () => this.terms.placeCount,
    (entry) => {
      this.#send(entry);
      entry.admit?.(this.#atMs);
    },
  );
  /** Those that the engine is done with and the queue is not, in the order that they ended. */
  readonly #lingering = new Set<Entry>();
  /** The time up to which the rest has been worked out. */
  #atMs: number;
  #busyUntilMs = 0;
  /** The time so far with no prompt left, and the steps that fitted into it. */
  #idleMs = 0;
  #steps = 0;
  #contextTokens = 0;
  #waitingPromptsMs = 0;
  /** The gateways' own probes that are running, while the queue holds nothing else. */
  #loneProbes: Set<object> | undefined;
  /** When unpadded prompts would be done, at their share. */
  #freeUntilMs = 0;

  constructor(terms: QueueTerms, clock: Clock, onGivingUp: () => void) {
    this.terms = terms;
    this.#clock = clock;
    this.#onGivingUp = onGivingUp;
    this.#atMs = clock.nowMs();
  }

  /** Unpadded callers wait for no model, so with hits they can send more than it could ever serve. */
  get hasGivenUp(): boolean {
    return (this.#freeUntilMs - this.#clock.nowMs()) * FREE_SHARE > MAX_LAG_MS;
  }

  open(): Opening {
    this.#advance(this.#clock.nowMs());
    const openedIdleMs = this.#idleMs;
    return {
      waitMs: (tokens) => {
        const alone = this.#promptMs(tokens) + this.#latencyMs;
        const backlogMs = Math.max(0, this.#busyUntilMs - this.#clock.nowMs());
        return { alone, total: backlogMs + this.#waitingPromptsMs + alone };
      },
      join: (work, extraMs) => {
        this.#advance(this.#clock.nowMs());
        const spentMs = this.#places.isFull ? 0 : this.#idleMs - openedIdleMs;
        return this.#ticketFor(this.#entryOf(work, extraMs - spentMs));
      },
    };
  }

  add(work: Work): Stay {
    this.#advance(this.#clock.nowMs());
    const entry = this.#entryOf(work, 0);
    if (work.kind === "own") return this.#addProbe(entry.promptMs);
    this.#enter(entry);
    if (work.kind === "free") this.#chargeFree(entry.promptMs);
    return { end: (atMs, outputTokens) => this.#end(entry, atMs, outputTokens) };
  }

  #entryOf({ kind, size, stamp, maxOutputTokens = Infinity }: Work, extraMs: number): Entry {
    const { costs, headroom, chunkTokens } = this.terms;
    const tokens = kind === "paced" ? size : estimatedTokens(costs, size);
    return {
      isPaced: kind === "paced",
      stamp,
      tokens,
      promptMs: this.#promptMs(tokens),
      extraMs,
      chunkCount: Math.ceil(tokens / chunkTokens),
      replyMs: headroom * (maxOutputTokens - 1) * stepMs(costs, 1, tokens),
    };
  }

  get #latencyMs(): number {
    const { costs, headroom, cycleMs } = this.terms;
    return headroom * latencyMs(costs) + 2 * cycleMs + SLACK_MS;
  }

  get #stepMs(): number {
    const { costs, headroom } = this.terms;
    return headroom * stepMs(costs, this.#places.placed.size, this.#contextTokens);
  }

  #promptMs(tokens: number): number {
    return this.terms.headroom * promptMs(this.terms.costs, tokens);
  }

  /** Streams take a step between the chunks of another's prompt, for as long as they last. */
  #mixingMs(prompt: Entry, streams: Iterable<Entry>): number {
    const eachMs = this.#stepMs;
    const mostMs = prompt.chunkCount * eachMs;
    let totalMs = 0;
    for (const stream of streams) {
      if (totalMs >= mostMs) break;
      const takenMs = stream === prompt ? 0 : Math.min(stream.replyMs, mostMs - totalMs);
      stream.replyMs -= takenMs;
      totalMs += takenMs;
    }
    prompt.chunkCount -= totalMs / eachMs;
    return totalMs;
  }

  #ticketFor(entry: Entry): Ticket {
    const admitted = new Promise<number>((resolve) => {
      entry.admit = resolve;
    });
    this.#enter(entry);
    let firstStep: number | undefined;
    let isFreed = false;
    return {
      admitted,
      firstDueMs: () => {
        const leftMs = entry.first === undefined ? 0 : entry.first.idleMs - this.#idleMs;
        return Math.max(this.#atMs, this.#busyUntilMs) + Math.max(0, leftMs);
      },
      tokensBy: (atMs) => {
        this.#advance(atMs);
        isFreed ||= this.hasGivenUp;
        if (isFreed) return Number.POSITIVE_INFINITY;
        if (firstStep === undefined && this.#isDue(entry)) firstStep = this.#steps;
        return firstStep === undefined ? 0 : 1 + Math.floor(this.#steps - firstStep);
      },
      end: (atMs, outputTokens) => this.#end(entry, atMs, outputTokens),
    };
  }

  #isDue({ first }: Entry): boolean {
    return first !== undefined && this.#idleMs > first.idleMs;
  }

  /** Probes follow each other without a pause. With no caller beside them, their end is no secret. */
  #addProbe(workMs: number): Stay {
    const isEmpty = this.#places.placed.size === 0 && this.#busyUntilMs <= this.#atMs;
    if (isEmpty) this.#loneProbes ??= new Set();
    this.#addWork(workMs);
    const stay = {
      end: (atMs: number): void => {
        this.#advance(atMs);
        const wasLast = this.#loneProbes?.delete(stay) && this.#loneProbes.size === 0;
        if (wasLast) this.#busyUntilMs = Math.min(this.#busyUntilMs, this.#atMs);
      },
    };
    this.#loneProbes?.add(stay);
    return stay;
  }

  #enter(entry: Entry): void {
    this.#loneProbes = undefined;
    this.#waitingPromptsMs += entry.promptMs;
    if (entry.isPaced) this.#gate.join(entry, entry.stamp);
    else this.#send(entry);
  }

  /**
   * The engine may have a place before the queue does, and then compute the prompt at any time from
   * now. So it holds up those that run now, those placed while it waits, and those that run then.
   */
  #send(entry: Entry): void {
    if (this.#places.isFull) this.#addWork(entry.promptMs + entry.chunkCount * this.#stepMs);
    this.#places.join(entry);
  }

  #addWork(workMs: number): void {
    this.#busyUntilMs = Math.max(this.#busyUntilMs, this.#atMs) + Math.max(0, workMs);
  }

  #startPrompt(entry: Entry): void {
    this.#waitingPromptsMs -= entry.promptMs;
    this.#contextTokens += entry.tokens;
    const { placed } = this.#places;
    let mixingMs = this.#mixingMs(entry, placed);
    // Its reply may also begin while earlier prompts are unfinished.
    const earlier = this.#busyUntilMs > this.#atMs ? placed : [];
    for (const other of earlier)
      if (!this.#isDue(other)) mixingMs += this.#mixingMs(other, [entry]);

    // The measured times include counting the prompt, so what that took comes off them.
    const leftMs = this.#latencyMs + entry.extraMs;
    this.#addWork(entry.promptMs + mixingMs + Math.min(0, leftMs));
    let waitMs = Math.max(0, leftMs);
    for (const { promptMs } of this.#places.waiting) waitMs += promptMs;
    entry.first = { idleMs: this.#idleMs + waitMs, step: this.#steps + waitMs / this.#stepMs };
  }

  #chargeFree(workMs: number): void {
    const hadGivenUp = this.hasGivenUp;
    const untilMs = Math.max(this.#freeUntilMs, this.#atMs) + workMs / FREE_SHARE;
    this.#freeUntilMs = Math.min(untilMs, this.#atMs + (2 * MAX_LAG_MS) / FREE_SHARE);
    if (!this.hasGivenUp) return;
    this.#busyUntilMs = Math.min(this.#busyUntilMs, this.#atMs + MAX_LAG_MS);
    if (!hadGivenUp) this.#onGivingUp();
  }

  /** A hit ends sooner than a miss, so an entry stays until a miss would have ended. */
  #end(entry: Entry, atMs: number, outputTokens: number): void {
    if (entry.ended !== undefined) return;
    this.#advance(atMs);
    entry.ended = { outputTokens, dropAtMs: this.#atMs + MAX_LAG_MS };
    const isOver = entry.isPaced && (entry.first === undefined || this.#isDue(entry));
    if (isOver || this.hasGivenUp) this.#leave(entry);
    else this.#lingering.add(entry);
  }

  #leave(entry: Entry): void {
    this.#lingering.delete(entry);
    if (entry.first === undefined) this.#waitingPromptsMs -= entry.promptMs;
    else this.#contextTokens -= entry.tokens;
    this.#places.leave(entry);
    this.#gate.leave(entry);
  }

  /** It needs no timer: whatever has happened since it was last asked is worked out now. */
  #advance(toMs: number): void {
    for (let next = this.#nextToLeave(); next && next.atMs <= toMs; next = this.#nextToLeave()) {
      this.#runUntil(next.atMs);
      this.#leave(next.entry);
    }
    this.#runUntil(toMs);
  }

  #runUntil(toMs: number): void {
    const idleMs = Math.max(0, toMs - Math.max(this.#atMs, this.#busyUntilMs));
    this.#idleMs += idleMs;
    this.#steps += idleMs / this.#stepMs;
    this.#atMs = Math.max(this.#atMs, toMs);
  }

  #nextToLeave(): { entry: Entry; atMs: number } | undefined {
    const [oldest] = this.#lingering;
    if (oldest?.ended === undefined) return undefined;
    let next = { entry: oldest, atMs: oldest.ended.dropAtMs };
    const idleFromMs = Math.max(this.#atMs, this.#busyUntilMs);
    const eachMs = this.#stepMs;
    for (const entry of this.#places.placed) {
      if (entry.first === undefined || entry.ended === undefined) continue;
      const stepsLeft = entry.first.step + entry.ended.outputTokens - this.#steps;
      const atMs = stepsLeft > 0 ? idleFromMs + stepsLeft * eachMs : this.#atMs;
      if (atMs < next.atMs) next = { entry, atMs };
    }
    return next;
  }
}
