import { LRUCache } from "lru-cache";
import { sha256Hex } from "../../../proto/support/bearer-token.ts";
import type { Clock } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Job } from "../../isolation/job.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import { isLost } from "./in-service.ts";

const MAX_SUSPECTS = 1024;
/** About as long as a large model takes to load. */
const MAX_HOLD_MS = 300_000;

interface Suspect {
  readonly victim: ReplicaLoad;
  readonly untilMs: number;
}

/**
 * Requests that two servers were lost under. Clients resend what fails, so such a request is refused
 * while the second server stays lost. Otherwise it would take two more each time.
 */
export class Suspects {
  readonly #clock: Clock;
  readonly #held = new LRUCache<string, Suspect>({ max: MAX_SUSPECTS });
  /** Spares everyone else's requests the hash. */
  readonly #untilMsByPrincipal = new LRUCache<string, number>({ max: MAX_SUSPECTS });

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(job: Job, caller: Caller, victim: ReplicaLoad): void {
    const untilMs = this.#clock.nowMs() + MAX_HOLD_MS;
    this.#held.set(keyOf(job, caller), { victim, untilMs });
    this.#untilMsByPrincipal.set(caller.principal, untilMs);
  }

  has(job: Job, caller: Caller): boolean {
    const latestMs = this.#untilMsByPrincipal.peek(caller.principal);
    if (latestMs === undefined || latestMs <= this.#clock.nowMs()) return false;
    const suspect = this.#held.peek(keyOf(job, caller));
    if (suspect === undefined || suspect.untilMs <= this.#clock.nowMs()) return false;
    return isLost(suspect.victim);
  }
}

export function suspected(): GatewayError {
  const message = "Two model servers went down with this request, so it is not sent to a third.";
  return new GatewayError("engine_failed", message);
}

/** A refusal tells that this very text was sent before, so only its sender may get one. */
function keyOf({ request: { input, pooling }, spec }: Job, { principal }: Caller): string {
  return sha256Hex(JSON.stringify([principal, spec.identity, spec.narrowing, input, pooling]));
}
