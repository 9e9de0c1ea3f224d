import type { ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { Limits } from "../../../proto/config/limits.ts";
import { Bag } from "../../core/bag.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { GatewayError, hungUp } from "../../core/errors.ts";
import { turnInCrowd } from "../../core/next-turn.ts";

const POLL_MS = 20;
/** Time for the error events of abandoned replies to leave. */
const FAREWELL_MS = 1000;
/** Other crowds are named after tenants, and none has this name. */
const HANG_UPS = "";

/** The requests in progress, each with the signal that stops its work. */
export class OpenRequests {
  readonly #controllers = new Bag<Cancellation>();
  #isDraining = false;
  #isClosed = false;

  get isDraining(): boolean {
    return this.#isDraining;
  }

  /** The signal aborts if the client hangs up, or a shutdown runs out of time. */
  track(response: ServerResponse): Cancellation {
    const controller = new Cancellation();
    if (this.#isClosed) controller.abort(shuttingDown());
    this.#controllers.add(controller);
    response.on("close", () => {
      if (response.writableEnded) this.#controllers.delete(controller);
      else void this.#hangUp(controller);
    });
    if (response.socket === null) closeWithConnection(response);
    return controller;
  }

  /** After the delay, refuses new requests, waits for open ones, and at the deadline ends them with an error. */
  async drain({ drainDelayMs, drainTimeoutMs }: Limits): Promise<void> {
    this.#isDraining = true;
    if (drainDelayMs > 0) await sleep(drainDelayMs);
    this.#isClosed = true;
    await this.#untilNone(drainTimeoutMs);
    for (const controller of this.#controllers) controller.abort(shuttingDown());
    await this.#untilNone(FAREWELL_MS);
  }

  /** Thousands of requests that ended in one turn would hold up all the others. */
  async #hangUp(controller: Cancellation): Promise<void> {
    const turn = turnInCrowd(HANG_UPS);
    if (turn) await turn;
    this.#controllers.delete(controller);
    controller.abort(hungUp());
  }

  async #untilNone(timeoutMs: number): Promise<void> {
    const deadlineMs = performance.now() + timeoutMs;
    while (this.#controllers.size > 0 && performance.now() < deadlineMs) await sleep(POLL_MS);
  }
}

/** Node tells a pipelined reply nothing if its connection closes while it is waiting its turn. */
function closeWithConnection(response: ServerResponse): void {
  const { socket } = response.req;
  const close = (): void => void response.destroy().emit("close");
  socket.setMaxListeners(0).once("close", close);
  response.once("socket", () => socket.off("close", close));
}

function shuttingDown(): GatewayError {
  return new GatewayError("shutting_down", "The gateway is shutting down. Try again.");
}
