import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Limits } from "../../../proto/config/limits.ts";
import type { GatewayError } from "../../core/errors.ts";

const STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-store, no-transform",
  "x-accel-buffering": "no",
};

const JSON_HEADERS = { "content-type": "application/json", "cache-control": "no-store" };
const MAX_UNSENT_CHARACTERS = 16 * 1024;

/** Writes one reply straight to its socket, so that each event leaves at once and errors show. */
export class ReplyWriter {
  /** Set if the reply has ended with bytes unsent. Resolves when they are sent, or the client is gone. */
  backlog: Promise<void> | undefined;
  readonly #headers: () => OutgoingHttpHeaders;
  readonly #response: ServerResponse;
  readonly #limits: Limits;
  #unsent: string | undefined;
  #keepAlives: NodeJS.Timeout | undefined;

  /** `headers` is asked when the reply starts, whether as an answer or an error. */
  constructor(response: ServerResponse, limits: Limits, headers: () => OutgoingHttpHeaders) {
    this.#headers = headers;
    this.#response = response;
    this.#limits = limits;
  }

  get hasStarted(): boolean {
    return this.#response.headersSent;
  }

  json(status: number, body: object, extraHeaders?: OutgoingHttpHeaders): void {
    const text = JSON.stringify(body);
    const headers = Object.assign(this.#headers(), extraHeaders, JSON_HEADERS);
    headers["content-length"] = Buffer.byteLength(text);
    this.#response.writeHead(status, headers);
    this.end(text);
  }

  /**
   * Frames that are ready in the same turn of the event loop leave in one write, at its end. If the
   * client has fallen behind, the promise resolves when it can take more, or has gone.
   */
  stream(frames: string): Promise<void> | undefined {
    const response = this.#response;
    if (!response.headersSent)
      response.writeHead(200, Object.assign(this.#headers(), STREAM_HEADERS));
    if (this.#unsent === undefined) process.nextTick(() => this.#flush());
    this.#unsent = (this.#unsent ?? "") + frames;
    if (this.#unsent.length > MAX_UNSENT_CHARACTERS) this.#flush();
    return response.writableNeedDrain ? this.#awaitReader("drain") : undefined;
  }

  /** The beat is fixed, and takes no notice of events, so it says nothing about the engine. */
  keepAlive(maySend: () => boolean): void {
    this.#keepAlives = setInterval(() => {
      if (maySend() && !this.#response.writableNeedDrain) void this.stream(": keep-alive\n\n");
    }, this.#limits.keepAliveIntervalMs);
  }

  end(text = ""): void {
    clearInterval(this.#keepAlives);
    this.#response.end((this.#unsent ?? "") + text);
    this.#unsent = undefined;
    if (!this.#response.writableFinished) this.backlog = this.#awaitReader("finish");
  }

  #flush(): void {
    if (this.#unsent !== undefined) this.#response.write(this.#unsent);
    this.#unsent = undefined;
  }

  #awaitReader(event: "drain" | "finish"): Promise<void> {
    const response = this.#response;
    if (response.destroyed) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(
        () => response.req.socket.destroy(),
        this.#limits.slowReaderTimeoutMs,
      );
      const done = (): void => {
        clearTimeout(timer);
        response.off(event, done).off("close", done);
        resolve();
      };
      response.on(event, done).on("close", done);
    });
  }
}

/** The headers that HTTP expects beside an error's status. */
export function errorHeaders({ status, retryAfterMs }: GatewayError): Record<string, string> {
  if (status === 401) return { "www-authenticate": "Bearer" };
  if (status === 408) return { connection: "close" };
  if (retryAfterMs !== undefined) {
    // SDKs read the second, and so do not wait a whole second for a few milliseconds.
    const seconds = Math.ceil(retryAfterMs / 1000);
    return { "retry-after": `${seconds}`, "retry-after-ms": `${Math.ceil(retryAfterMs)}` };
  }
  return status === 503 ? { "retry-after": "1" } : {};
}
