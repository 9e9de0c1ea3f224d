import { Bag } from "../core/bag.ts";
import { type Clock, sleep } from "../core/clock.ts";
import type { Usage } from "../core/events.ts";
import { asGatewayError, type Logger } from "../core/log.ts";

export const FAULTS = ["failing", "hung"] as const;
export type Fault = (typeof FAULTS)[number];

/** What became of a ping. It is `unclear` if the engine was too busy for it, or it could not be sent. */
export type Pulse =
  | { readonly state: "answered" | "unclear" }
  | { readonly state: "failed"; readonly reason: string };

/** The ways to ask an engine whether it works. Neither rejects unless its signal has aborted. */
export interface Vitals {
  /** Sends the gateway's own request for one token. */
  ping(signal: AbortSignal): Promise<Pulse>;
  /** Something that changes as the engine works for anyone, if it shows such a thing in time. */
  readProgress(timeoutMs: number, signal: AbortSignal): Promise<string | undefined>;
}

/** A request that is open on the replica. */
export interface Watched {
  /** The size of its prompt until its first event, and then 0. */
  readonly pendingBytes: number;
  /** Called again and again while the replica is lost and silent. */
  onStuck(): void;
}

export interface LivenessTerms {
  readonly clock: Clock;
  readonly log: Logger;
  readonly hangTimeoutMs: number;
  readonly maxPrefillMs: number;
}

/** Half of `hangTimeoutMs` passes in silence, and the other half in waiting for a ping. */
const TICKS_PER_HALF = 3;
/** A replica with no peer has nowhere to shed its traffic, so one failure is not worth a ping. */
const FAILURES_WHEN_ALONE = 5;
/** About a CPU's pace, until the replica has shown its own. */
const ASSUMED_MS_PER_TOKEN = 2;
/** A shorter prefill is mostly overhead. */
const MIN_TIMED_TOKENS = 128;
/** Besides this, a prompt is taken to have a token for each byte, and no hit. */
const PREFILL_MARGIN = 2;

/**
 * Tells a replica that fails or hangs from one that is busy. Callers' requests only raise the question,
 * since one may fail by its own nature. The engine's vitals answer it.
 */
export class Liveness {
  /** Why it is left out, if it is. That says nothing of its isolation, so it keeps its verdicts. */
  fault: Fault | undefined;
  /** For the operator, while it is lost. */
  lossReason = "";
  /** When it last came back from being lost. */
  recoveredAtMs: number | undefined;
  readonly #vitals: Vitals;
  readonly #terms: LivenessTerms;
  readonly #tickMs: number;
  readonly #watched = new Bag<Watched>();
  #isDown = false;
  #isClosed = false;
  #failureCount = 0;
  /** Counted, and not timed, so that neither idle time nor a stall of the gateway's passes for silence. */
  #silentTicks = 0;
  #prefillMs = 0;
  #msPerToken: number | undefined;
  #outputCount = 0;
  #hasPingedThisTick = false;
  #examination: AbortController | undefined;
  #cancelTick: (() => void) | undefined;

  constructor(vitals: Vitals, terms: LivenessTerms) {
    this.#vitals = vitals;
    this.#terms = terms;
    this.#tickMs = terms.hangTimeoutMs / (2 * TICKS_PER_HALF);
  }

  get isLost(): boolean {
    return this.#isDown || this.fault !== undefined;
  }

  /** There is no sign of trouble yet. */
  get isSound(): boolean {
    return !this.isLost && this.#examination === undefined && this.#silentTicks <= 1;
  }

  watch(request: Watched): void {
    this.#watched.add(request);
    this.#tickSoon();
  }

  unwatch(request: Watched): void {
    this.#watched.delete(request);
  }

  noteOutput(isFirst: boolean): void {
    this.#outputCount++;
    this.#silentTicks = 0;
    if (isFirst) this.#failureCount = 0;
    // An engine that fails every new request may still finish its old ones.
    if (isFirst || this.fault === "hung") this.#restore();
  }

  noteFailure(hasPeers: boolean): void {
    this.#failureCount += hasPeers ? FAILURES_WHEN_ALONE : 1;
    if (this.#failureCount >= FAILURES_WHEN_ALONE) this.#examine();
    this.#tickSoon();
  }

  /** The quickest prefill is the one that waited least for others. */
  notePrefill(elapsedMs: number, { promptTokens, cachedTokens }: Usage): void {
    const tokens = promptTokens - (cachedTokens ?? promptTokens);
    if (tokens < MIN_TIMED_TOKENS) return;
    this.#msPerToken = Math.min(this.#msPerToken ?? Infinity, elapsedMs / tokens);
  }

  /** The result of a health check. A replica that was down must pass its probes, which outdo a ping. */
  noteHealth(downReason: string | undefined): void {
    const isDown = downReason !== undefined;
    if (this.#isDown && !isDown) {
      this.#silentTicks = 0;
      this.recoveredAtMs = this.#terms.clock.nowMs();
    }
    this.#isDown = isDown;
    if (!isDown) return;
    this.lossReason = downReason;
    this.fault = undefined;
    this.#failureCount = 0;
    this.#examination?.abort();
  }

  /** How long a request may get nothing before it seems hung. */
  patienceMsFor(pendingBytes: number): number {
    return this.#terms.hangTimeoutMs + this.#prefillMsFor(pendingBytes);
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelTick?.();
    this.#examination?.abort();
  }

  #tickSoon(): void {
    if (!this.#isClosed) this.#cancelTick ??= this.#terms.clock.after(this.#tickMs, this.#tick);
  }

  readonly #tick = (): void => {
    this.#cancelTick = undefined;
    this.#hasPingedThisTick = false;
    const isWaitedFor = this.#watched.size > 0;
    // Measured once, or prompts that keep arriving would excuse a silence for ever.
    if (isWaitedFor && ++this.#silentTicks === TICKS_PER_HALF) this.#prefillMs = this.#longestMs();
    const isSilent = isWaitedFor && this.#isOverdue;
    const isInDoubt = this.fault !== undefined || this.#failureCount >= FAILURES_WHEN_ALONE;
    if (isSilent || isInDoubt) this.#examine();
    this.#releaseStuck();
    if (isWaitedFor || isInDoubt) this.#tickSoon();
  };

  get #isOverdue(): boolean {
    return (this.#silentTicks - TICKS_PER_HALF) * this.#tickMs >= this.#prefillMs;
  }

  /** A long prefill can hold up everything else, pings and health checks too. */
  #longestMs(): number {
    let bytes = 0;
    for (const { pendingBytes } of this.#watched) bytes = Math.max(bytes, pendingBytes);
    return this.#prefillMsFor(bytes);
  }

  #prefillMsFor(bytes: number): number {
    const msPerToken = this.#msPerToken ?? ASSUMED_MS_PER_TOKEN;
    return Math.min(this.#terms.maxPrefillMs, PREFILL_MARGIN * msPerToken * bytes);
  }

  #releaseStuck(): void {
    if (this.isLost && this.#isOverdue) for (const request of this.#watched) request.onStuck();
  }

  #examine(): void {
    if (this.#examination || this.#hasPingedThisTick || this.#isDown || this.#isClosed) return;
    const examination = new AbortController();
    const { signal } = examination;
    const outputCount = this.#outputCount;
    this.#examination = examination;
    this.#hasPingedThisTick = true;
    this.#failureCount = 0;
    void Promise.race([this.#vitals.ping(signal), this.#watchProgress(signal)])
      .then((pulse) => signal.aborted || this.#conclude(pulse, this.#outputCount !== outputCount))
      .catch((error) => signal.aborted || asGatewayError(error, this.#terms.log))
      .finally(() => {
        examination.abort();
        this.#examination = undefined;
      });
  }

  /** For a ping that is waiting in a long queue, behind other gateways' requests. */
  async #watchProgress(signal: AbortSignal): Promise<{ state: "working" | "still" }> {
    const { clock } = this.#terms;
    await sleep(clock, this.#tickMs, signal);
    const reading = this.#vitals.readProgress(this.#tickMs, signal);
    const [before] = await Promise.all([
      reading,
      sleep(clock, (TICKS_PER_HALF - 1) * this.#tickMs, signal),
    ]);
    const after = before && (await this.#vitals.readProgress(this.#tickMs, signal));
    return { state: after && after !== before ? "working" : "still" };
  }

  #conclude(pulse: Pulse | { state: "working" | "still" }, hasSpoken: boolean): void {
    if (pulse.state === "failed") {
      this.#leaveOut("failing", pulse.reason);
    } else if (pulse.state === "still" && !hasSpoken) {
      // A ping that followed a failure may be waiting for a long prefill.
      if (this.#isOverdue)
        this.#leaveOut("hung", "it generates nothing, for callers or for a ping");
    } else if (pulse.state !== "unclear") {
      this.#silentTicks = 0;
      this.#restore();
    }
  }

  #leaveOut(fault: Fault, reason: string): void {
    if (fault !== this.fault) this.#terms.log.warn({ fault, reason }, "leaving the replica out");
    this.fault = fault;
    this.lossReason = reason;
    this.#releaseStuck();
    this.#tickSoon();
  }

  #restore(): void {
    if (this.fault === undefined) return;
    this.#terms.log.info("the replica works again");
    this.recoveredAtMs = this.#terms.clock.nowMs();
    this.fault = undefined;
  }
}
