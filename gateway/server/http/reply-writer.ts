import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Limits } from "../../../proto/config/limits.ts";
import type { ReplyHeaders } from "../../core/headers.ts";
import { ownTurn } from "../../core/next-turn.ts";
import type { Reply } from "../../pipeline/call.ts";
import type { OpenRequests } from "./open-requests.ts";

const STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-store, no-transform",
  "x-accel-buffering": "no",
};

const JSON_HEADERS = { "content-type": "application/json", "cache-control": "no-store" };
const MAX_UNSENT_CHARACTERS = 16 * 1024;
const CHARACTERS_PER_TURN = 64 * 1024;

/** Writes one reply straight to its socket, so that each event leaves at once and errors show. */
export class ReplyWriter implements Reply {
  headers = (): ReplyHeaders => ({});
  backlog: Promise<void> | undefined;
  readonly #response: ServerResponse;
  readonly #limits: Limits;
  readonly #listener: Pick<OpenRequests, "isDraining">;
  #unsent: string | undefined;
  /** Set from when a chunked reply's headers have left until its end, unless its client is behind. */
  #chunkSocket: Socket | null = null;
  /** The choices of one stream all wait for this. */
  #drained: Promise<void> | undefined;
  #keepAlives: NodeJS.Timeout | undefined;

  constructor(
    response: ServerResponse,
    limits: Limits,
    listener: Pick<OpenRequests, "isDraining">,
  ) {
    this.#response = response;
    this.#limits = limits;
    this.#listener = listener;
  }

  get hasStarted(): boolean {
    return this.#response.headersSent;
  }

  get status(): number {
    return this.#response.statusCode;
  }

  send(status: number, text: string, extraHeaders?: ReplyHeaders): void {
    const length = { "content-length": Buffer.byteLength(text) };
    this.#start(status, Object.assign(length, JSON_HEADERS, extraHeaders));
    this.end(text);
  }

  sendInPieces(pieces: Iterable<string>): void {
    this.#start(200, JSON_HEADERS);
    this.backlog = this.#writePieces(pieces).catch(() => void this.#response.destroy());
  }

  /** Frames that are ready in the same turn of the event loop leave in one write, at its end. */
  stream(frames: string): Promise<void> | undefined {
    const response = this.#response;
    if (!this.#chunkSocket && !response.headersSent) this.#start(200, STREAM_HEADERS);
    if (this.#unsent === undefined) process.nextTick(() => this.#flush());
    this.#unsent = (this.#unsent ?? "") + frames;
    if (this.#unsent.length > MAX_UNSENT_CHARACTERS) this.#flush();
    if (this.#chunkSocket || !response.writableNeedDrain) return undefined;
    this.#drained ??= this.#awaitReader("drain").then(() => {
      this.#drained = undefined;
    });
    return this.#drained;
  }

  /** The beat is fixed, and takes no notice of events, so it says nothing about the engine. */
  keepAlive(maySend: () => boolean): void {
    clearInterval(this.#keepAlives);
    this.#keepAlives = setInterval(() => {
      if (maySend() && !this.#response.writableNeedDrain) void this.stream(": keep-alive\n\n");
    }, this.#limits.keepAliveIntervalMs);
  }

  end(text = ""): void {
    clearInterval(this.#keepAlives);
    this.#chunkSocket = null;
    this.#response.end((this.#unsent ?? "") + text);
    this.#unsent = undefined;
    if (!this.#response.writableFinished) this.backlog = this.#awaitReader("finish");
  }

  #start(status: number, own: ReplyHeaders): void {
    const headers = Object.assign(this.headers(), own);
    // The client's next request then goes through its load balancer afresh.
    if (this.#listener.isDraining) headers.connection = "close";
    this.#response.writeHead(status, headers);
  }

  /** The client has as long to read them all as for any whole reply. Our own waits do not count. */
  async #writePieces(pieces: Iterable<string>): Promise<void> {
    const response = this.#response;
    let leftMs = this.#limits.slowReaderTimeoutMs;
    let text = "";
    for (const piece of pieces) {
      text += piece;
      if (text.length < CHARACTERS_PER_TURN) continue;
      const hasRoom = response.write(text);
      text = "";
      const writtenMs = performance.now();
      if (!hasRoom) await this.#awaitReader("drain", Math.max(1, leftMs));
      leftMs -= performance.now() - writtenMs;
      await ownTurn();
      if (response.destroyed) return;
    }
    response.end(text);
    if (!response.writableFinished) await this.#awaitReader("finish");
  }

  /**
   * Node writes a chunk as four pieces, which it queues and then gathers. A short one for a reader
   * who has kept up is framed here instead. The rest go through Node, which notes a full socket.
   */
  #flush(): void {
    const frames = this.#unsent;
    this.#unsent = undefined;
    if (frames === undefined) return;
    const socket = this.#chunkSocket;
    const isShort = frames !== "" && frames.length <= MAX_UNSENT_CHARACTERS;
    if (isShort && socket?.writable && socket.writableLength === 0) {
      socket.write(`${Buffer.byteLength(frames).toString(16)}\r\n${frames}\r\n`);
      return;
    }
    const response = this.#response;
    const hasRoom = response.write(frames);
    const takesChunks = response.chunkedEncoding && !response.writableEnded;
    this.#chunkSocket = hasRoom && takesChunks ? response.socket : null;
  }

  #awaitReader(
    event: "drain" | "finish",
    timeoutMs = this.#limits.slowReaderTimeoutMs,
  ): Promise<void> {
    const response = this.#response;
    if (response.destroyed) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(() => response.req.socket.destroy(), timeoutMs);
      const done = (): void => {
        clearTimeout(timer);
        response.off(event, done).off("close", done);
        resolve();
      };
      response.on(event, done).on("close", done);
    });
  }
}
