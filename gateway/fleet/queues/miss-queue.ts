import { SLACK_MS } from "../../../proto/config/padding.ts";
import type { Clock } from "../../core/clock.ts";
import { estimatedTokens, latencyMs, promptMs, stepMs } from "./costs.ts";
import { Lineup } from "./lineup.ts";
import { Progress } from "./progress.ts";
import type { Opening, Queue, QueueTerms, Stay, Ticket, Work } from "./queue.ts";

/** How far the queue may fall behind unpadded work before it gives up. */
const MAX_LAG_MS = 10_000;
/** Of the queue's time, for unpadded prompts. With more, padded streams would hardly move. */
const FREE_SHARE = 0.5;
/** For how long it gives up when unpadded replies have filled its batch. */
const REST_MS = 60_000;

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
  admit?(): void;
  /** The step at which it joined the batch, and the idle time and about the step of its first token. */
  start?: { readonly step: number; readonly firstIdleMs: number; readonly firstStep: number };
  /** Once the engine is done with it. */
  outputTokens?: number;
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
  readonly #progress: Progress;
  readonly #batch = new Lineup<Entry>(
    () => this.terms.maxRunning,
    (entry) => this.#startPrompt(entry),
  );
  /** Paced work is sent in its turn, since an engine might fill its batch in another order. */
  readonly #gate = new Lineup<Entry>(
    () => this.terms.maxRunning,
    (entry) => {
      this.#send(entry);
      entry.admit?.();
    },
  );
  /** Those that the engine is done with and the queue is not, in the batch and waiting for it. */
  readonly #lingering = new Set<Entry>();
  readonly #unstartedSinceMs = new Map<Entry, number>();
  /** The tokens of the running prompts, less the step at which each started. */
  #contextBase = 0;
  #waitingPromptsMs = 0;
  /** The gateways' own probes that are running, while the queue holds nothing else. */
  #loneProbes: Set<Stay> | undefined;
  /** When unpadded prompts would be done, at their share. */
  #freeUntilMs = 0;
  #givenUpUntilMs = 0;

  constructor(terms: QueueTerms, clock: Clock, onGivingUp: () => void) {
    this.terms = terms;
    this.#clock = clock;
    this.#onGivingUp = onGivingUp;
    this.#progress = new Progress(clock.nowMs(), () => ({
      stepMs: this.#stepMs,
      growthMs: this.terms.headroom * this.terms.costs.positionMs * this.#batch.running.size,
    }));
  }

  /** Unpadded callers wait for no model, so with hits they can send more than it could ever serve. */
  get hasGivenUp(): boolean {
    return this.#clock.nowMs() < this.#givenUpUntilMs;
  }

  open(): Opening {
    const openedIdleMs = this.#advancedTo(this.#clock.nowMs()).idleMs;
    return {
      waitMs: (tokens) => {
        const { backlogMs } = this.#advancedTo(this.#clock.nowMs());
        const alone = this.#promptMs(tokens) + this.#latencyMs;
        return { alone, total: backlogMs + this.#waitingPromptsMs + alone };
      },
      join: (work, extraMs) => {
        const { idleMs } = this.#advancedTo(this.#clock.nowMs());
        const spentMs = this.#batch.isFull ? 0 : idleMs - openedIdleMs;
        return this.#ticketFor(this.#entryOf(work, extraMs - spentMs));
      },
    };
  }

  add(work: Work): Stay {
    this.#advancedTo(this.#clock.nowMs());
    const entry = this.#entryOf(work, 0);
    if (work.kind === "own") return this.#addProbe(entry.promptMs);
    this.#enter(entry);
    if (work.kind === "free") this.#chargeFree(entry.promptMs);
    return { end: (atMs, outputTokens) => this.#end(entry, atMs, outputTokens) };
  }

  get #latencyMs(): number {
    const { costs, headroom, cycleMs } = this.terms;
    return headroom * latencyMs(costs) + 2 * cycleMs + SLACK_MS;
  }

  get #stepMs(): number {
    const { size } = this.#batch.running;
    const contextTokens = Math.max(0, this.#contextBase + size * this.#progress.steps);
    return this.terms.headroom * stepMs(this.terms.costs, size, contextTokens);
  }

  #promptMs(tokens: number): number {
    return this.terms.headroom * promptMs(this.terms.costs, tokens);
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
      replyMs: headroom * Math.max(0, maxOutputTokens - 1) * stepMs(costs, 1, tokens),
    };
  }

  #ticketFor(entry: Entry): Ticket {
    const admitted = new Promise<void>((resolve) => {
      entry.admit = resolve;
    });
    this.#enter(entry);
    let firstStep: number | undefined;
    return {
      admitted,
      firstDueMs: () => {
        const { atMs, backlogMs, idleMs } = this.#progress;
        return atMs + backlogMs + Math.max(0, (entry.start?.firstIdleMs ?? 0) - idleMs);
      },
      tokensBy: (atMs) => {
        const { steps } = this.#advancedTo(atMs);
        if (this.hasGivenUp) return Number.POSITIVE_INFINITY;
        if (firstStep === undefined && this.#isDue(entry)) firstStep = steps;
        return firstStep === undefined ? 0 : 1 + Math.floor(steps - firstStep);
      },
      end: (atMs, outputTokens) => this.#end(entry, atMs, outputTokens),
    };
  }

  #isDue({ start }: Entry): boolean {
    return start !== undefined && this.#progress.idleMs > start.firstIdleMs;
  }

  /** Probes follow each other without a pause. With no caller beside them, their end is no secret. */
  #addProbe(workMs: number): Stay {
    const isEmpty = this.#batch.running.size === 0 && this.#progress.backlogMs === 0;
    if (isEmpty) this.#loneProbes ??= new Set();
    this.#progress.addWork(workMs);
    const stay: Stay = {
      end: (atMs) => {
        const wasLast = this.#loneProbes?.delete(stay) && this.#loneProbes.size === 0;
        if (wasLast) this.#advancedTo(atMs).dropWorkPast(0);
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
   * The engine may have room before the queue does, and then compute the prompt at any time from
   * now. So it holds up paced replies that run now or start while it waits, and all that run then.
   */
  #send(entry: Entry): void {
    const couldBeFelt = this.#batch.isFull && this.#gate.running.size > 0;
    if (couldBeFelt) this.#progress.addWork(entry.promptMs + entry.chunkCount * this.#stepMs);
    this.#batch.join(entry);
  }

  #startPrompt(entry: Entry): void {
    const { steps, idleMs, backlogMs } = this.#progress;
    const { running } = this.#batch;
    this.#waitingPromptsMs -= entry.promptMs;
    this.#contextBase += entry.tokens - steps;
    if (this.#unstartedSinceMs.delete(entry)) this.#lingering.add(entry);

    let workMs = entry.promptMs + this.#mixingMs(entry, running);
    // Its reply may also begin while earlier prompts are unfinished.
    for (const other of backlogMs > 0 ? running : []) {
      if (!this.#isDue(other)) workMs += this.#mixingMs(other, [entry]);
    }
    // The measured times include counting the prompt, so what that took comes off them.
    const leftMs = this.#latencyMs + entry.extraMs;
    this.#progress.addWork(workMs + Math.min(0, leftMs));
    const behind = entry.isPaced ? this.#batch.waiting : [];
    const waitMs = behind.reduce((sum, other) => sum + other.promptMs, Math.max(0, leftMs));
    const firstStep = steps + waitMs / this.#stepMs;
    entry.start = { step: steps, firstIdleMs: idleMs + waitMs, firstStep };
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

  #chargeFree(workMs: number): void {
    const { atMs } = this.#progress;
    const allowedMs = MAX_LAG_MS / FREE_SHARE;
    const untilMs = Math.max(this.#freeUntilMs, atMs) + workMs / FREE_SHARE;
    this.#freeUntilMs = Math.min(untilMs, atMs + 2 * allowedMs);
    if (this.#freeUntilMs - allowedMs > atMs) this.#giveUp(this.#freeUntilMs - allowedMs);
    if (this.hasGivenUp) this.#progress.dropWorkPast(MAX_LAG_MS);
  }

  #giveUp(untilMs: number): void {
    if (!this.hasGivenUp) this.#onGivingUp();
    this.#givenUpUntilMs = Math.max(this.#givenUpUntilMs, untilMs);
    for (const entry of [...this.#unstartedSinceMs.keys(), ...this.#lingering]) this.#leave(entry);
  }

  /** A hit ends sooner than a miss, so an entry stays until a miss would have ended. */
  #end(entry: Entry, atMs: number, outputTokens: number): void {
    if (entry.outputTokens !== undefined) return;
    this.#advancedTo(atMs);
    entry.outputTokens = outputTokens;
    const isOver = entry.isPaced && (entry.start === undefined || this.#isDue(entry));
    if (isOver || this.hasGivenUp) this.#leave(entry);
    else if (entry.start === undefined) this.#unstartedSinceMs.set(entry, atMs);
    else this.#lingering.add(entry);
  }

  #leave(entry: Entry): void {
    this.#lingering.delete(entry);
    this.#unstartedSinceMs.delete(entry);
    if (entry.start === undefined) this.#waitingPromptsMs -= entry.promptMs;
    else this.#contextBase -= entry.tokens - entry.start.step;
    this.#batch.leave(entry);
    this.#gate.leave(entry);
  }

  /** It needs no timer: whatever has happened since it was last asked is worked out now. */
  #advancedTo(toMs: number): Progress {
    const progress = this.#progress;
    for (let next = this.#nextToLeave(); next && next.atMs <= toMs; next = this.#nextToLeave()) {
      progress.runUntil(next.atMs);
      this.#leave(next.entry);
    }
    progress.runUntil(toMs);
    const [oldestMs = toMs] = this.#unstartedSinceMs.values();
    if (toMs - oldestMs > MAX_LAG_MS) this.#giveUp(toMs + REST_MS);
    return progress;
  }

  #nextToLeave(): { entry: Entry; atMs: number } | undefined {
    let next: Entry | undefined;
    let soonestStep = Number.POSITIVE_INFINITY;
    for (const entry of this.#lingering) {
      const lastStep = (entry.start?.firstStep ?? 0) + (entry.outputTokens ?? 0);
      if (lastStep < soonestStep) [next, soonestStep] = [entry, lastStep];
    }
    return next && { entry: next, atMs: this.#progress.timeOfStep(soonestStep) };
  }
}
