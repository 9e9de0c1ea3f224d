import { EventEmitter } from "node:events";
import { Cancellation } from "../../gateway/core/cancellation.ts";
import { callOf } from "../engines/engine-model.ts";

const socketError = (code) => Object.assign(new Error(code), { code });

/** Stands in for undici's pool of connections from one replica to one server. */
export class Wire extends EventEmitter {
  destroyed = false;
  mostRequestsAtOnce = 0;
  /** Callers' requests that were open when it was destroyed, or were given to it afterwards. */
  abandoned = [];
  /** For each open exchange, the caller's request that it is for, if any. */
  #open = new Map();
  /** Health checks are taken to come often enough that an idle connection never times out. */
  #keepsConnection = false;

  constructor(server) {
    super();
    this.server = server;
    server.wires.add(this);
  }

  /** The callers' requests that the server is working on. */
  get requests() {
    return [...new Set(this.#open.values())].filter(Boolean);
  }

  dispatch({ path: url, headers, body: bytes, reset }, handler) {
    this.#keepsConnection ||= !reset;
    const text = bytes?.toString();
    const request = text && this.server.requestIn(text);
    const exchange = new Exchange(handler, () => this.#open.delete(exchange));
    this.#open.set(exchange, request);
    if (request) {
      this.mostRequestsAtOnce = Math.max(this.mostRequestsAtOnce, this.requests.length);
      if (this.destroyed) this.abandoned.push(request);
    }
    queueMicrotask(() => {
      if (this.destroyed) exchange.abort(socketError("UND_ERR_DESTROYED"));
      else if (!this.server.isReachable) exchange.abort(socketError("ECONNREFUSED"));
      else if (exchange.begin()) {
        const call = callOf({ url, headers, body: text && JSON.parse(text) });
        void this.server.engine.answer({ ...call, request }, exchange);
      }
    });
  }

  /** The server has closed every connection. */
  drop() {
    if (!this.#keepsConnection && this.#open.size === 0) return;
    const error = socketError("UND_ERR_SOCKET");
    for (const exchange of this.#open.keys()) exchange.abort(error);
    this.emit("disconnect", this.server.url, [], error);
  }

  async destroy() {
    this.destroyed = true;
    this.abandoned.push(...this.requests);
    this.server.wires.delete(this);
    for (const exchange of this.#open.keys()) exchange.abort(socketError("UND_ERR_DESTROYED"));
  }
}

/** One request and its reply. It is both the client's controller and the server's response. */
class Exchange {
  headersSent = false;
  /** Aborts when the connection is cut, from either end. */
  signal = new Cancellation();
  #handler;
  #onClose;
  #isClosed = false;
  #isPaused = false;
  /** What the server has written and the client has not yet taken. */
  #deliveries = [];

  constructor(handler, onClose) {
    this.#handler = handler;
    this.#onClose = onClose;
  }

  /** False if the client has already given up. */
  begin() {
    if (!this.#isClosed) this.#handler.onRequestStart(this);
    return !this.#isClosed;
  }

  abort(error) {
    if (this.#isClosed) return;
    this.#close();
    this.signal.abort(error);
    this.#handler.onResponseError(this, error);
  }

  pause() {
    this.#isPaused = true;
  }

  resume() {
    if (!this.#isPaused) return;
    this.#isPaused = false;
    queueMicrotask(() => this.#deliver());
  }

  writeHead(status) {
    this.headersSent = true;
    this.#deliver(() => this.#handler.onResponseStart(this, status, {}));
    return this;
  }

  write(text) {
    if (!this.headersSent) this.writeHead(200);
    if (text) this.#deliver(() => this.#handler.onResponseData(this, Buffer.from(text)));
  }

  end(text) {
    this.write(text);
    this.#deliver(() => {
      this.#close();
      this.#handler.onResponseEnd(this);
    });
  }

  destroy() {
    this.abort(socketError("UND_ERR_SOCKET"));
  }

  #deliver(delivery) {
    if (delivery) this.#deliveries.push(delivery);
    while (!this.#isPaused && !this.#isClosed && this.#deliveries.length > 0) {
      this.#deliveries.shift()();
    }
  }

  #close() {
    this.#isClosed = true;
    this.#onClose();
  }
}
