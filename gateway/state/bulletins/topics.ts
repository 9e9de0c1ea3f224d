import { asGatewayError, type Logger } from "../../core/log.ts";

/** The most that may wait to be sent on one connection, and so also the longest message. */
export const MAX_WAITING_BYTES = 16 * 1024 * 1024;
/** Marks a bulletin's own messages, which no listener is given. */
export const OWN_TOPIC = "";

export interface Message {
  readonly topic: string;
  readonly text: string;
}

export function encodeMessage({ topic, text }: Message): string {
  return `${topic}\n${text}`;
}

export function decodeMessage(bytes: Buffer): Message {
  const end = bytes.indexOf("\n");
  return { topic: bytes.toString("utf8", 0, end), text: bytes.toString("utf8", end + 1) };
}

/** Who listens to what, in this gateway. */
export class Topics {
  readonly #listeners = new Map<string, ((text: string) => void)[]>();
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = log;
  }

  add(topic: string, onMessage: (text: string) => void): void {
    this.#listeners.set(topic, [...(this.#listeners.get(topic) ?? []), onMessage]);
  }

  /** A listener that throws is logged, and costs neither the others nor the connection. */
  deliver({ topic, text }: Message): void {
    for (const onMessage of this.#listeners.get(topic) ?? []) {
      try {
        onMessage(text);
      } catch (error) {
        asGatewayError(error, this.#log);
      }
    }
  }
}
