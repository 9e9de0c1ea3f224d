import type { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { GatewayError, hungUp } from "../errors.ts";

const POLL_MS = 20;
/** Time for the error events of abandoned replies to leave. */
const FAREWELL_MS = 1000;

/** The requests in progress, each with the signal that stops its work. */
export class OpenRequests {
  readonly #controllers = new Set<AbortController>();
  #isDraining = false;

  get isDraining(): boolean {
    return this.#isDraining;
  }

  /** The signal aborts if the client hangs up, or a shutdown runs out of time. */
  track(response: ServerResponse): AbortSignal {
    if (this.#isDraining) throw shuttingDown();
    const controller = new AbortController();
    this.#controllers.add(controller);
    response.once("close", () => {
      this.#controllers.delete(controller);
      if (!response.writableEnded) controller.abort(hungUp());
    });
    return controller.signal;
  }

  /** Refuses new requests, waits for open ones, and at the deadline ends them with an error. */
  async drain(timeoutMs: number): Promise<void> {
    this.#isDraining = true;
    await this.#untilNone(timeoutMs);
    for (const controller of this.#controllers) controller.abort(shuttingDown());
    await this.#untilNone(FAREWELL_MS);
  }

  async #untilNone(timeoutMs: number): Promise<void> {
    const deadlineMs = performance.now() + timeoutMs;
    while (this.#controllers.size > 0 && performance.now() < deadlineMs) await sleep(POLL_MS);
  }
}

function shuttingDown(): GatewayError {
  return new GatewayError("shutting_down", "The gateway is shutting down. Try again.");
}
