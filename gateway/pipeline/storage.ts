import type { Transcript } from "../apis/responses/transcript.ts";
import type { EventStream, GenerationEvent } from "../core/events.ts";
import type { Label } from "../guards/labels/label.ts";
import type { JsonBody } from "./call.ts";
import type { RequestContext } from "./context.ts";

/** Keeps Responses conversations for the clients that refer to earlier turns by id. */
export interface ResponseStorage {
  open(sent: JsonBody, context: RequestContext): Promise<StoredTurn | undefined>;
}

export interface StoredTurn {
  /** The request, with what it referred to in place of the ids. */
  readonly json: JsonBody;
  /** Of what it referred to. */
  readonly label: Label | undefined;
  /** Absent if the reply is not to be stored. It never rejects, and resolves with whether it was. */
  readonly keep?: (transcript: Transcript) => Promise<boolean>;
}

/** Stores a reply before its client learns that it has ended, since the next turn may follow at once. */
export class ReplyKeeper {
  constructor(
    readonly transcript: Transcript,
    readonly keep: NonNullable<StoredTurn["keep"]>,
  ) {
    transcript.isStored = true;
  }

  async whole(events: readonly GenerationEvent[]): Promise<void> {
    for (const event of events) this.transcript.add(event);
    await this.#store();
  }

  /** A client that stops a reply still refers to the part that it has. */
  async *streamed(events: EventStream): EventStream {
    let hasFinished = false;
    try {
      for await (const event of events) {
        this.transcript.add(event);
        hasFinished = event.kind === "finish";
        if (hasFinished) await this.#store();
        yield event;
      }
    } finally {
      if (!hasFinished) await this.#store();
    }
  }

  async #store(): Promise<void> {
    this.transcript.isStored = await this.keep(this.transcript);
  }
}
