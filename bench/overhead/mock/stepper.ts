import type { ServerResponse } from "node:http";

/** An engine sends a token of every running request at each step. This is as if there were eight. */
const BATCH_COUNT = 8;

interface Stream {
  readonly response: ServerResponse;
  sentCount: number;
}

/** Sends one reply to very many callers at a steady rate, for little more than a write a token. */
export class Stepper {
  readonly #batches = Array.from({ length: BATCH_COUNT }, () => new Set<Stream>());
  readonly #chunks: readonly Buffer[];
  readonly #lastPiece: string | undefined;
  readonly #stepMs: number;
  #startedCount = 0;
  #stepCount = 0;
  #dueMs = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(pieces: readonly string[], tokensPerSecond: number) {
    this.#chunks = pieces.slice(0, -1).map(httpChunkOf);
    this.#lastPiece = pieces.at(-1);
    this.#stepMs = 1000 / tokensPerSecond / BATCH_COUNT;
  }

  send(response: ServerResponse): void {
    response.flushHeaders();
    const batch = this.#batches[this.#startedCount++ % BATCH_COUNT];
    const stream = { response, sentCount: 0 };
    batch?.add(stream);
    response.once("close", () => batch?.delete(stream));
    if (this.#timer !== undefined) return;
    this.#dueMs = performance.now();
    this.#step();
  }

  #step(): void {
    for (const stream of this.#batches[this.#stepCount++ % BATCH_COUNT] ?? []) {
      const chunk = this.#chunks[stream.sentCount++];
      if (chunk !== undefined) stream.response.socket?.write(chunk);
      else if (!stream.response.writableEnded) stream.response.end(this.#lastPiece);
    }
    // A late step shortens the next waits, but no stream catches up by more than a token.
    const nowMs = performance.now();
    this.#dueMs = Math.max(this.#dueMs + this.#stepMs, nowMs - BATCH_COUNT * this.#stepMs);
    const isIdle = this.#batches.every(({ size }) => size === 0);
    const waitMs = Math.max(0, this.#dueMs - nowMs);
    this.#timer = isIdle ? undefined : setTimeout(() => this.#step(), waitMs);
  }
}

/** Framed once for all streams, which `response.write` would do for each. */
function httpChunkOf(piece: string): Buffer {
  return Buffer.from(`${Buffer.byteLength(piece).toString(16)}\r\n${piece}\r\n`);
}
