import { randomUUID } from "node:crypto";
import type { Valkey } from "iovalkey";
import { messageOf } from "../../../proto/input/input-error.ts";
import type { Logger } from "../../core/log.ts";
import type { Bulletin } from "../bulletin.ts";
import { OutageLog } from "./outage-log.ts";
import { decodeMessage, encodeMessage, MAX_WAITING_BYTES, OWN_TOPIC, Topics } from "./topics.ts";

const ECHO_INTERVAL_MS = 1000;
/** Counted and not timed, so that a stall of this process is not taken for a dead connection. */
const MAX_MISSED_ECHOES = 3;

/**
 * One pub/sub channel. It is live while the gateway's own messages come back to it, which tests both
 * connections and both permissions.
 */
export class ValkeyBulletin implements Bulletin {
  isLive = false;
  /** Until the server has said, there may be any number. */
  otherCount = Number.POSITIVE_INFINITY;
  readonly #publisher: Valkey;
  readonly #channel: string;
  /** Opens each message. Every gateway's has the same length. */
  readonly #id = randomUUID();
  readonly #topics: Topics;
  readonly #outages: OutageLog;
  #subscriber: Valkey | undefined;
  #timer: NodeJS.Timeout | undefined;
  #isSubscribed = false;
  #isClosed = false;
  #waitingBytes = 0;
  #missedEchoes = 0;
  /** An echo that was sent before the last failure proves nothing. */
  #failureCount = 0;

  constructor(publisher: Valkey, log: Logger) {
    this.#publisher = publisher;
    // Channels belong to the whole server, so the database's number keeps deployments apart.
    this.#channel = `kvfence:bulletin:${publisher.options.db ?? 0}`;
    this.#topics = new Topics(log);
    const advice = `The state server must be up, and allow PUBLISH and SUBSCRIBE on ${this.#channel}.`;
    this.#outages = new OutageLog(log, advice);
  }

  post(topic: string, text: string): void {
    const message = Buffer.from(this.#id + encodeMessage({ topic, text }));
    if (this.#waitingBytes + message.length > MAX_WAITING_BYTES) {
      this.#fail("the state server is too far behind");
      return;
    }
    this.#waitingBytes += message.length;
    this.#publisher
      .publish(this.#channel, message)
      .then((listenerCount) => {
        if (this.#isSubscribed) this.otherCount = Math.max(0, listenerCount - 1);
      })
      .catch((error) => this.#fail(messageOf(error)))
      .finally(() => {
        this.#waitingBytes -= message.length;
      });
  }

  listen(topic: string, onMessage: (text: string) => void): void {
    this.#topics.add(topic, onMessage);
    if (this.#subscriber === undefined && !this.#isClosed) this.#open();
  }

  close(): void {
    this.#isClosed = true;
    this.isLive = false;
    clearInterval(this.#timer);
    this.#subscriber?.disconnect();
  }

  #open(): void {
    const subscriber = this.#publisher.duplicate({ autoResubscribe: false });
    this.#subscriber = subscriber;
    subscriber.on("messageBuffer", (_channel: Buffer, bytes: Buffer) => this.#receive(bytes));
    subscriber.on("error", (error) => this.#fail(messageOf(error)));
    subscriber.on("close", () => {
      this.#isSubscribed = false;
      this.#missedEchoes = 0;
    });
    for (const connection of [subscriber, this.#publisher]) {
      connection.on("ready", () => this.#sendEcho(subscriber));
      connection.on("close", () => this.#fail("the connection was closed"));
    }
    this.#timer = setInterval(() => this.#check(subscriber), ECHO_INTERVAL_MS).unref();
  }

  #check(subscriber: Valkey): void {
    if (this.#missedEchoes < MAX_MISSED_ECHOES) {
      if (this.#isSubscribed) this.#missedEchoes++;
      this.#sendEcho(subscriber);
      return;
    }
    this.#fail("the state server has gone silent");
    // The client then connects again.
    subscriber.stream.destroy();
  }

  #sendEcho(subscriber: Valkey): void {
    if (subscriber.status !== "ready" || this.#publisher.status !== "ready") return;
    if (this.#isSubscribed) {
      this.post(OWN_TOPIC, String(this.#failureCount));
      return;
    }
    subscriber.subscribe(this.#channel).then(
      () => {
        this.#isSubscribed = true;
        this.#sendEcho(subscriber);
      },
      (error) => this.#fail(messageOf(error)),
    );
  }

  #receive(bytes: Buffer): void {
    if (this.#isClosed) return;
    const body = bytes.subarray(this.#id.length);
    if (bytes.toString("latin1", 0, this.#id.length) !== this.#id) {
      this.#topics.deliver(decodeMessage(body));
      return;
    }
    this.#missedEchoes = 0;
    if (this.isLive) return;
    const { topic, text } = decodeMessage(body);
    this.isLive = topic === OWN_TOPIC && text === String(this.#failureCount);
    if (this.isLive) this.#outages.noteSuccess();
  }

  #fail(reason: string): void {
    if (this.#isClosed) return;
    this.isLive = false;
    this.#failureCount++;
    this.#outages.noteFailure(reason);
  }
}
