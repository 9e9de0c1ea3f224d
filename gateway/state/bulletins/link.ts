import type { Socket } from "node:net";
import { systemCodeOf } from "../../../proto/input/input-error.ts";
import { decodeMessage, encodeMessage, MAX_WAITING_BYTES, type Message } from "./topics.ts";

const LENGTH_BYTES = 4;

/** A message, after its length. */
export function frameOf(message: Message): Buffer {
  const frame = Buffer.from(" ".repeat(LENGTH_BYTES) + encodeMessage(message));
  frame.writeUInt32BE(frame.length - LENGTH_BYTES);
  return frame;
}

export interface LinkEvents {
  onMessage(message: Message): void;
  /** With the system's code, if it ended in an error. */
  onClose(code: string | undefined): void;
}

/** Whole messages, both ways, over one socket that keeps no process alive. */
export class Link {
  readonly #socket: Socket;

  constructor(socket: Socket, { onMessage, onClose }: LinkEvents) {
    this.#socket = socket.unref();
    let code: string | undefined;
    let length: number | undefined;
    socket.on("error", (error) => {
      code = systemCodeOf(error);
    });
    socket.on("close", () => onClose(code));
    socket.on("readable", () => {
      while (!socket.destroyed) {
        const wanted = length ?? LENGTH_BYTES;
        const bytes: Buffer | null = socket.read(wanted);
        // It is short only when the other end has gone.
        if (bytes?.length !== wanted) return;
        const isBody = length !== undefined;
        length = isBody ? undefined : bytes.readUInt32BE();
        if (isBody) onMessage(decodeMessage(bytes));
        else if (!length || length > MAX_WAITING_BYTES) this.close();
      }
    });
  }

  /** A reader that is too far behind loses the link, and so knows that it has missed something. */
  send(frame: Buffer): void {
    if (this.#socket.writableLength + frame.length > MAX_WAITING_BYTES) this.close();
    else this.#socket.write(frame);
  }

  close(): void {
    this.#socket.destroy();
  }
}
