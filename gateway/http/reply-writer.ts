import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Limits } from "../../proto/config/limits.ts";
import type { GatewayError } from "../errors.ts";

const STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-store, no-transform",
  "x-accel-buffering": "no",
};

/** Writes one reply straight to its socket, so that each event leaves at once and errors show. */
export class ReplyWriter {
  readonly #headers: () => OutgoingHttpHeaders;
  readonly #response: ServerResponse;
  readonly #limits: Limits;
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

  json(status: number, body: object, headers: OutgoingHttpHeaders = {}): void {
    const text = JSON.stringify(body);
    this.#response.writeHead(status, {
      ...this.#headers(),
      ...headers,
      "content-type": "application/json",
      "content-length": Buffer.byteLength(text),
      "cache-control": "no-store",
    });
    this.end(text);
  }

  /** Resolves when the client can take more, or has gone. */
  async stream(frames: string): Promise<void> {
    const response = this.#response;
    if (!response.headersSent) response.writeHead(200, { ...this.#headers(), ...STREAM_HEADERS });
    if (!response.write(frames)) await this.#awaitReader("drain");
  }

  /** The beat is fixed, and takes no notice of events, so it says nothing about the engine. */
  keepAlive(maySend: () => boolean): void {
    this.#keepAlives = setInterval(() => {
      if (maySend() && !this.#response.writableNeedDrain) void this.stream(": keep-alive\n\n");
    }, this.#limits.keepAliveIntervalMs);
  }

  end(text?: string): void {
    clearInterval(this.#keepAlives);
    this.#response.end(text);
    if (!this.#response.writableFinished) void this.#awaitReader("finish");
  }

  #awaitReader(event: "drain" | "finish"): Promise<void> {
    const response = this.#response;
    if (response.destroyed) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(() => response.destroy(), this.#limits.slowReaderTimeoutMs);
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
