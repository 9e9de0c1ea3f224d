import type { Dispatcher } from "undici";
import type { Signal } from "../../../../core/cancellation.ts";
import type { Clock } from "../../../../core/clock.ts";
import { timedOut } from "../../../../core/deadline.ts";
import { ownTurn } from "../../../../core/next-turn.ts";
import { ConnectionError, MAX_ERROR_BYTES, malformed, StatusError } from "./engine-errors.ts";

type Controller = Dispatcher.DispatchController;

export interface ReplyBounds {
  /** Only this much of a longer reply is kept. By default, a reply must be whole. */
  readonly keptBytes?: number;
  /** A reply that is longer fails, however little of it is kept. */
  readonly maxBytes?: number;
  readonly timeoutMs: number;
  /** Is shown all of a 200 reply, whatever is kept. What it throws fails the reply. */
  readonly onChunk?: (chunk: Buffer) => void;
}

/** The token ids of the longest prompt that a gateway takes. */
export const MAX_REPLY_BYTES = 64 * 1024 * 1024;
/** After `onChunk` has worked through this much, other requests get their turns. */
const BYTES_PER_TURN = 128 * 1024;

/** Reads one reply into text. It uses undici's callbacks, since its streams cost more than a proof. */
export class BoundedReply implements Dispatcher.DispatchHandler {
  /** Anything but a 200 rejects. */
  readonly text: Promise<string>;
  #resolve!: (text: string) => void;
  #reject!: (error: unknown) => void;
  readonly #signal: Signal;
  readonly #cancelTimer: () => void;
  readonly #chunks: Buffer[] = [];
  readonly #onChunk: ReplyBounds["onChunk"];
  readonly #maxBytes: number;
  #keptBytes: number;
  #turnBytes = 0;
  #sizeBytes = 0;
  #status = 0;
  #controller: Controller | undefined;
  #failure: Error | undefined;

  constructor(bounds: ReplyBounds, signal: Signal, clock: Clock) {
    const { maxBytes = MAX_REPLY_BYTES, keptBytes = maxBytes, timeoutMs, onChunk } = bounds;
    this.text = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    this.#maxBytes = maxBytes;
    this.#keptBytes = keptBytes;
    this.#onChunk = onChunk;
    this.#signal = signal;
    this.#cancelTimer = clock.after(timeoutMs, () => this.#fail(timedOut(timeoutMs)));
    signal.addEventListener("abort", this.#onAbort);
  }

  onRequestStart(controller: Controller): void {
    this.#controller = controller;
    if (this.#failure) controller.abort(this.#failure);
  }

  onResponseStart(_controller: Controller, status: number): void {
    this.#status = status;
    if (status !== 200) this.#keptBytes = MAX_ERROR_BYTES;
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.#onChunk && this.#status === 200) this.#show(chunk, controller);
    const room = this.#keptBytes - this.#sizeBytes;
    if (room > 0) this.#chunks.push(room < chunk.length ? chunk.subarray(0, room) : chunk);
    this.#sizeBytes += chunk.length;
    if (this.#sizeBytes > this.#maxBytes) this.#fail(malformed("is too large"));
  }

  onResponseEnd(): void {
    this.#controller = undefined;
    this.#stopWaiting();
    const text = Buffer.concat(this.#chunks).toString();
    if (this.#status === 200) this.#resolve(text);
    else this.#reject(new StatusError(this.#status, text));
  }

  onResponseError(_controller: Controller, error: Error): void {
    this.#controller = undefined;
    this.#fail(new ConnectionError(error));
  }

  #show(chunk: Buffer, controller: Controller): void {
    try {
      this.#onChunk?.(chunk);
    } catch (error) {
      this.#fail(error as Error);
      return;
    }
    this.#turnBytes += chunk.length;
    if (this.#turnBytes < BYTES_PER_TURN) return;
    this.#turnBytes = 0;
    controller.pause();
    void ownTurn().then(() => this.#controller?.resume());
  }

  readonly #onAbort = (): void => this.#fail(this.#signal.reason as Error);

  #fail(error: Error): void {
    if (this.#failure) return;
    this.#failure = error;
    this.#stopWaiting();
    this.#reject(error);
    this.#controller?.abort(error);
  }

  #stopWaiting(): void {
    this.#cancelTimer();
    this.#signal.removeEventListener("abort", this.#onAbort);
  }
}
