import { Bag } from "../../core/bag.ts";
import { CALENDAR } from "../../core/calendar.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import { reasonOf, StatusError } from "../../engines/http/wire/client/engine-errors.ts";
import type { Liveness } from "../../engines/liveness.ts";
import type { Caller } from "../../identity/caller.ts";

export const MAX_FAILURES = 32;
/** With no traffic, nothing else would show that a trouble has ended. */
export const REMEMBERED_MS = 5 * 60_000;
/** For our own workers, which have no `hangTimeoutMs`. */
const WORKER_PATIENCE_MS = 60_000;
const SILENT = "requests wait, and get no answer";
const BUSY = "it answers that it is busy, yet generates nothing for this gateway";

/** A request that is open on the replica. */
export interface OpenRequest {
  readonly caller: Caller;
  readonly pendingBytes: number;
  /** Infinite unless it is waiting for the engine. */
  readonly waitingSinceMs: number;
}

export interface Failure {
  readonly atMs: number;
  readonly reason: string;
  readonly tenant: string;
  readonly principal: string;
  /** Nothing in a request could have caused it, or there is no other caller to compare with. */
  readonly isConclusive: boolean;
}

/** What one thread has seen of a replica or a model. Its times are on the calendar's clock. */
export interface Fortunes<Kind extends Failure = Failure> {
  readonly workedAtMs: number;
  readonly failures: readonly Kind[];
}

/** How callers' own requests fare on one replica. Only the status page reads it; routing does not. */
export class Outcomes {
  readonly #clock: Clock;
  readonly #liveness: Liveness | undefined;
  readonly #open = new Bag<OpenRequest>();
  /** Since the last whole reply: the first, and the latest. */
  #failures: Failure[] = [];
  #servedAtMs = Number.NEGATIVE_INFINITY;

  constructor(clock: Clock, liveness: Liveness | undefined) {
    this.#clock = clock;
    this.#liveness = liveness;
  }

  noteSent(request: OpenRequest): void {
    this.#open.add(request);
  }

  noteServed(request: OpenRequest): void {
    this.#open.delete(request);
    this.#servedAtMs = this.#clock.nowMs();
    if (this.#failures.length > 0) this.#failures = [];
  }

  /** A refusal or a cancellation counts for nothing, unless its client gave up on a silent engine. */
  noteStopped(request: OpenRequest, error: unknown): void {
    this.#open.delete(request);
    const reason = this.#blameOf(request, error);
    if (reason === undefined) return;
    const nowMs = this.#clock.nowMs();
    if (this.#areFailuresOver(nowMs)) this.#failures = [];
    this.#failures.push(failureOf(request, nowMs, reason));
    if (this.#failures.length > MAX_FAILURES) this.#failures.splice(1, 1);
  }

  read(): Fortunes {
    const nowMs = this.#clock.nowMs();
    const offsetMs = CALENDAR.nowMs() - nowMs;
    const overdue = this.#isStreaming
      ? []
      : [...this.#open].filter((each) => this.#isOverdue(each));
    const failures = [
      ...(this.#areFailuresOver(nowMs) ? [] : this.#failures),
      ...overdue
        .slice(0, MAX_FAILURES)
        .map((each) => failureOf(each, this.#silentSinceMs(each), SILENT)),
    ];
    return {
      workedAtMs: offsetMs + this.#workedAtMs,
      failures: failures.map((failure) => ({ ...failure, atMs: offsetMs + failure.atMs })),
    };
  }

  /** An engine that is generating for others may turn a request away, or keep it waiting. */
  #blameOf(request: OpenRequest, error: unknown): string | undefined {
    const code = error instanceof GatewayError ? error.code : undefined;
    if (code === "engine_failed" || code === "engine_timeout") return reasonOf(error);
    const isTurnedAway = code === "overloaded" && error instanceof StatusError;
    if (!(isTurnedAway || this.#isOverdue(request)) || this.#isStreaming) return undefined;
    return isTurnedAway ? BUSY : SILENT;
  }

  get #isStreaming(): boolean {
    return [...this.#open].some(
      (each) =>
        each.pendingBytes === 0 && Number.isFinite(each.waitingSinceMs) && !this.#isOverdue(each),
    );
  }

  get #workedAtMs(): number {
    return Math.max(this.#servedAtMs, this.#liveness?.recoveredAtMs ?? Number.NEGATIVE_INFINITY);
  }

  #areFailuresOver(nowMs: number): boolean {
    const latestMs = this.#failures.at(-1)?.atMs ?? nowMs;
    return nowMs - latestMs > REMEMBERED_MS;
  }

  #isOverdue(request: OpenRequest): boolean {
    const patienceMs = this.#liveness?.patienceMsFor(request.pendingBytes) ?? WORKER_PATIENCE_MS;
    return this.#clock.nowMs() - this.#silentSinceMs(request) > patienceMs;
  }

  /** While others are served, a request is only waiting its turn. */
  #silentSinceMs({ waitingSinceMs }: OpenRequest): number {
    return Math.max(waitingSinceMs, this.#workedAtMs);
  }
}

function failureOf({ caller }: OpenRequest, atMs: number, reason: string): Failure {
  const { identity, principal } = caller;
  return {
    atMs,
    reason,
    tenant: identity.tenant,
    principal,
    isConclusive: isOnlyCaller(caller) || reason === BUSY,
  };
}

export function isOnlyCaller({ neighbours }: Caller): boolean {
  return !neighbours.hasOtherTenants && !neighbours.hasOtherUsers;
}

/** The failures since any thread last saw the replica work, the oldest first. */
export function failuresIn<Kind extends Failure>(threads: readonly Fortunes<Kind>[]): Kind[] {
  const workedAtMs = Math.max(...threads.map((each) => each.workedAtMs));
  return threads
    .flatMap(({ failures }) => failures)
    .filter(({ atMs }) => atMs >= workedAtMs)
    .sort((left, right) => left.atMs - right.atMs);
}
