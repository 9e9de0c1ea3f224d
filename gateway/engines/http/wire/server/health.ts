import { withDeadline } from "../../../../core/deadline.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { ConnectionError, reasonOf, StatusError } from "../client/engine-errors.ts";
import type { Adapter } from "../generation/adapter.ts";
import { type Fingerprint, readFingerprint } from "./fingerprint.ts";
import { findMisnaming } from "./served-models.ts";

export type Health =
  | { readonly state: "up"; readonly fingerprint: Fingerprint }
  | { readonly state: "down"; readonly reason: string }
  /** It did not answer well, but may only be busy. */
  | { readonly state: "slow"; readonly reason: string };

const HEALTH_TIMEOUT_MS = 5000;
const MAX_FAILED_CHECKS = 3;

/** Tells an engine that is down from one that is saturated. */
export class HealthChecker {
  readonly #adapter: Adapter;
  readonly #watchesTemplate: () => boolean;
  readonly #maxSilenceMs: number;
  #failedChecks = 0;
  #silentSinceMs: number | undefined;
  #hasServed = false;

  /** A prefill can block every route, so checks may go unanswered for `maxSilenceMs`. */
  constructor(adapter: Adapter, watchesTemplate: () => boolean, maxSilenceMs = 0) {
    this.#maxSilenceMs = maxSilenceMs;
    this.#adapter = adapter;
    this.#watchesTemplate = watchesTemplate;
  }

  /** An engine that is producing tokens is up, however its health route is doing. */
  noteOutput(): void {
    this.#hasServed = true;
  }

  async check(signal: AbortSignal): Promise<Health> {
    try {
      const read = (limited: AbortSignal): Promise<Fingerprint> => this.#read(limited);
      const { clock } = this.#adapter.client;
      const fingerprint = await withDeadline(signal, HEALTH_TIMEOUT_MS, read, clock);
      this.#failedChecks = 0;
      this.#silentSinceMs = undefined;
      return { state: "up", fingerprint };
    } catch (error) {
      signal.throwIfAborted();
      const state = this.#isDown(error) ? "down" : "slow";
      // llama.cpp's router says nothing of itself until it is given a model's name.
      const lacksModel = error instanceof StatusError && error.lacksModel;
      const misnaming = lacksModel ? await findMisnaming(this.#adapter, signal) : undefined;
      const reason = misnaming && `${misnaming.problem} ${misnaming.fix}`.replace(/\.$/, "");
      return { state, reason: reason ?? reasonOf(error) };
    } finally {
      this.#hasServed = false;
    }
  }

  async #read(signal: AbortSignal): Promise<Fingerprint> {
    const { client, dialect } = this.#adapter;
    const ask = (): Promise<unknown> =>
      client.read({ path: dialect.healthPath, timeoutMs: HEALTH_TIMEOUT_MS }, signal);
    await ask()
      // A kept connection can close just as it is reused. A new one tells whether the engine has.
      .catch((error) => (error instanceof ConnectionError ? ask() : Promise.reject(error)))
      .catch((error) => {
        // A server with no such route has still answered.
        if (!(error instanceof StatusError && error.engineStatus === 404)) throw error;
      });
    return readFingerprint(this.#adapter, this.#watchesTemplate(), signal);
  }

  #isDown(error: unknown): boolean {
    if (error instanceof ConnectionError) return true;
    const isBusy = error instanceof StatusError && error.engineStatus === 429;
    if (this.#hasServed || isBusy) {
      this.#failedChecks = 0;
      this.#silentSinceMs = undefined;
      return false;
    }
    if (error instanceof GatewayError && error.code === "engine_timeout") {
      const nowMs = this.#adapter.client.clock.nowMs();
      this.#silentSinceMs ??= nowMs;
      return nowMs - this.#silentSinceMs >= this.#maxSilenceMs;
    }
    const isRefusal = error instanceof StatusError && error.engineStatus < 500;
    return isRefusal || ++this.#failedChecks >= MAX_FAILED_CHECKS;
  }
}
