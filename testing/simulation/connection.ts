import { Cancellation } from "../../gateway/core/cancellation.ts";
import { sleep } from "../../gateway/core/clock.ts";
import { GatewayError, hungUp } from "../../gateway/core/errors.ts";

/** Stands in for one HTTP exchange. It is both the pipeline's `Call` and that call's `Reply`. */
export class Connection {
  signal = new Cancellation();
  status;
  isStream = false;
  received = "";
  endCount = 0;
  isWrittenAfterEnd = false;
  /** What was going on when the client left, if it left before its reply had ended. */
  hungUpWhile;
  #stage = "queued";
  #closed = new Cancellation();
  #cancelKeepAlive = () => {};
  #backlog;
  #client;
  #limits;
  #clock;

  /** The client takes `uploadMs` to send its body, and `readMs` to read each write. */
  constructor({ headers, body, uploadMs = 0, readMs = 0 }, limits, clock) {
    this.headers = headers;
    this.#client = { body, uploadMs, readMs };
    this.#limits = limits;
    this.#clock = clock;
    const connection = this;
    this.reply = {
      headers: () => ({}),
      get hasStarted() {
        return connection.status !== undefined;
      },
      get backlog() {
        return connection.#backlog;
      },
      send: (status, text) => {
        this.#start(status);
        this.#end(text);
      },
      stream: (frames) => this.#stream(frames),
      keepAlive: (maySend) => this.#keepAlive(maySend),
      end: (frames) => this.#end(frames),
    };
  }

  hangUp() {
    if (this.endCount === 0) {
      this.hungUpWhile ??= this.#stage;
      this.signal.abort(hungUp());
    }
    this.#closed.abort();
  }

  async readBody(account) {
    const { body, uploadMs } = this.#client;
    const sizeBytes = JSON.stringify(body).length;
    this.signal.throwIfAborted();
    if (sizeBytes > this.#limits.maxBodyBytes) {
      throw new GatewayError("body_too_large", "The body is too large.");
    }
    this.#stage = "uploading";
    account.add(Math.floor(sizeBytes / 2));
    if (uploadMs > 0) await sleep(this.#clock, uploadMs, this.signal);
    this.signal.throwIfAborted();
    account.add(Math.ceil(sizeBytes / 2));
    this.#stage = "waiting";
    return { body, sizeBytes };
  }

  #start(status) {
    this.status = status;
    this.reply.headers();
  }

  #write(text) {
    this.isWrittenAfterEnd ||= this.endCount > 0;
    this.received += text;
  }

  #stream(frames) {
    if (this.status === undefined) this.#start(200);
    this.isStream = true;
    this.#write(frames);
    this.#stage = this.#client.readMs > 0 ? "reading slowly" : "midstream";
    return this.#awaitReader();
  }

  #keepAlive(maySend) {
    this.#cancelKeepAlive = this.#clock.after(this.#limits.keepAliveIntervalMs, () => {
      if (maySend() && this.#client.readMs === 0) this.#stream(": keep-alive\n\n");
      this.#keepAlive(maySend);
    });
  }

  #end(text = "") {
    this.#cancelKeepAlive();
    this.#write(text);
    this.endCount++;
    this.#backlog = this.#awaitReader();
  }

  /** Like the real writer, it drops a client that reads nothing for too long. */
  #awaitReader() {
    const { readMs } = this.#client;
    const { slowReaderTimeoutMs } = this.#limits;
    if (readMs === 0 || this.#closed.aborted) return undefined;
    return sleep(this.#clock, Math.min(readMs, slowReaderTimeoutMs), this.#closed).then(() => {
      if (readMs > slowReaderTimeoutMs) this.hangUp();
    });
  }
}
