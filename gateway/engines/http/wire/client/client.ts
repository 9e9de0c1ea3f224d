import type { Socket } from "node:net";
import { type Dispatcher, Pool } from "undici";
import type { Signal } from "../../../../core/cancellation.ts";
import { type Clock, SYSTEM_CLOCK } from "../../../../core/clock.ts";
import { BoundedReply, type ReplyBounds } from "./bounded-reply.ts";
import { StatusError, unlessRefused } from "./engine-errors.ts";

export interface ClientOptions {
  /** With no `/v1` and no final slash. */
  readonly url: string;
  /** The name that the URL's address was found under. */
  readonly hostname: string | undefined;
  readonly connectTimeoutMs: number;
  readonly apiKey: string | undefined;
  readonly certificateAuthority: string | undefined;
  readonly keepsConnections: boolean;
  readonly clock?: Clock;
  readonly connect?: Connect;
}

type Connections = Pick<Pool, "dispatch" | "on" | "destroy" | "destroyed">;

/** Makes the connections to one server. A simulation gives its own, which lead to no socket. */
export type Connect = (origin: string, options: Pool.Options) => Connections;

const overSockets: Connect = (origin, options) => new Pool(origin, options);

/** Under the 5 seconds after which uvicorn and llama.cpp close a connection that we might reuse. */
const KEEP_ALIVE_MS = 4000;

/**
 * Node would allocate 64 KB for each read, if only of one token, and then a buffer of the right size.
 * Here a thread's sockets all read into one buffer, and what they read is copied out at once.
 */
const SHARED_READS = {
  buffer: Buffer.alloc(64 * 1024),
  callback(this: Socket, sizeBytes: number, buffer: Uint8Array): boolean {
    const bytes = buffer.subarray(0, sizeBytes);
    // Each token that waited in a buffer from Node's pool would keep 8 KB alive.
    const mustWait = this.readableLength > 0;
    return this.push(mustWait ? Buffer.alloc(sizeBytes, bytes) : Buffer.from(bytes));
  },
};

export const PREFILLER_HEADER = "x-llm-d-prefiller-host-port";

/** A POST if it has a body, and otherwise a GET. */
export interface Request {
  readonly path: string;
  readonly body?: Buffer;
  /** In place of the client's own. */
  readonly rank?: number;
  readonly closesConnection?: boolean;
  readonly traceParent?: string;
  /** As `host:port`. llm-d's sidecar has this server compute the prompt. */
  readonly prefiller?: string;
}

export type Read = Request & ReplyBounds;

/** HTTP to one engine. It sends only its own headers, and shows its callers none of the engine's. */
export class EngineClient {
  /** Set where the server has several data-parallel ranks, each with a cache of its own. */
  rank: number | undefined;
  /** As the server last identified itself: vLLM's Rust frontend, rather than its Python one. */
  isRustFrontend = false;
  /** Times every call to the engine. */
  readonly clock: Clock;
  readonly #connections: Connections;
  readonly #pathPrefix: string;
  readonly #keepsConnections: boolean;
  readonly #headers: Record<string, string> = { "content-type": "application/json" };

  constructor({ clock = SYSTEM_CLOCK, connect = overSockets, ...options }: ClientOptions) {
    const { url, hostname, apiKey, certificateAuthority, connectTimeoutMs } = options;
    const { origin, port } = new URL(url);
    // undici takes the name for TLS from this header.
    if (hostname !== undefined) this.#headers.host = port ? `${hostname}:${port}` : hostname;
    this.#pathPrefix = url.slice(origin.length);
    if (apiKey !== undefined) this.#headers.authorization = `Bearer ${apiKey}`;
    this.clock = clock;
    this.#keepsConnections = options.keepsConnections;
    this.#connections = connect(origin, {
      connect: { timeout: connectTimeoutMs, ca: certificateAuthority, onread: SHARED_READS },
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
      // Every call is given a signal, which carries its deadline.
      headersTimeout: 0,
      bodyTimeout: 0,
    });
  }

  /** Calls `listener` when the server closes a connection unasked, as it does when it stops. */
  onDropped(listener: () => void): void {
    this.#connections.on("disconnect", (_origin, _targets, error) => {
      if (error.code !== "UND_ERR_INFO" && !this.#connections.destroyed) listener();
    });
  }

  /** Gives the reply to `handler` as it comes. */
  dispatch(request: Request, handler: Dispatcher.DispatchHandler): void {
    const { path, body, rank = this.rank, closesConnection, traceParent, prefiller } = request;
    let headers = this.#headers;
    if (rank !== undefined) headers = { ...headers, "x-data-parallel-rank": `${rank}` };
    if (traceParent !== undefined) headers = { ...headers, traceparent: traceParent };
    if (prefiller !== undefined) headers = { ...headers, [PREFILLER_HEADER]: prefiller };
    const method = body === undefined ? "GET" : "POST";
    const options = {
      method,
      path: this.#pathPrefix + path,
      headers,
      body,
      reset: closesConnection || !this.#keepsConnections,
    };
    this.#connections.dispatch(options, handler);
  }

  /** Anything but a 200 is thrown. */
  async read(read: Read, signal: Signal): Promise<string> {
    signal.throwIfAborted();
    const reply = new BoundedReply(read, signal, this.clock);
    this.dispatch(read, reply);
    return reply.text;
  }

  /** For a route that the server may lack, or may refuse. Throws only if it is too busy to say. */
  readUnlessRefused(read: Read, signal: Signal): Promise<string | undefined> {
    return this.read(read, signal).catch(unlessRefused);
  }

  /** For a route that the server may lack. Any other failure is thrown. */
  readIfPresent(read: Read, signal: Signal): Promise<string | undefined> {
    return this.read(read, signal).catch((error) => {
      if (error instanceof StatusError && error.isMissingRoute) return undefined;
      throw error;
    });
  }

  close(): Promise<void> {
    return this.#connections.destroy();
  }
}
