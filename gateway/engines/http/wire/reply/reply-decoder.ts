import { StringDecoder } from "node:string_decoder";
import { createParser, type EventSourceParser } from "eventsource-parser";
import type { GenerationEvent } from "../../../../core/events.ts";
import { MAX_OUTPUT_TOKENS, type Scoring, scoresPerTokenOf } from "../../../../core/request.ts";
import { malformed } from "../client/engine-errors.ts";
import { ChunkReader } from "./chunk.ts";

/** A token with twenty alternatives takes about 3 KB. Past this, the engine is not keeping its limit. */
const MAX_BYTES_PER_TOKEN = 8 * 1024;
const MAX_EVENTS_PER_TOKEN = 4;
const SLACK_TOKENS = 128;
const MAX_EVENT_CHARACTERS = 4 * 1024 * 1024;
/** Holds the most log probabilities that `limits.maxScoredTokens` can allow a prompt. */
const MAX_ECHO_BYTES = 32 * 1024 * 1024;
const BYTE_ORDER_MARK = "\ufeff";
const LINE_FEED = 0x0a;
const DATA_FIELD = "data:";

export interface ReplyTerms extends Scoring {
  readonly maxOutputTokens?: number;
  readonly expectsCalls?: boolean;
}

/** Turns an engine's server-sent events into ours, however its bytes are cut. Throws on a fault. */
export class ReplyDecoder {
  hasFinished = false;
  readonly #emit: (event: GenerationEvent) => void;
  readonly reader: ChunkReader;
  readonly #text = new StringDecoder();
  readonly #parser: EventSourceParser;
  #eventsLeft: number;
  #bytesLeft: number;
  #hasText = false;
  /** The bytes so far end with a blank line, so no part of a character or an event is held. */
  #isBetweenEvents = true;
  /** Present where the reply is not a stream, but one object in the form of a chunk. */
  readonly #wholeReply: Buffer[] | undefined;

  constructor(terms: ReplyTerms, emit: (event: GenerationEvent) => void) {
    const { maxOutputTokens = MAX_OUTPUT_TOKENS, expectsCalls = false } = terms;
    const isScored = scoresPerTokenOf(terms) > 0;
    const echoBytes = terms.echoes || isScored ? MAX_ECHO_BYTES : 0;
    this.#wholeReply = terms.promptLogprobs === undefined ? undefined : [];
    this.reader = new ChunkReader(expectsCalls, isScored);
    this.#emit = emit;
    this.#eventsLeft = (maxOutputTokens + SLACK_TOKENS) * MAX_EVENTS_PER_TOKEN;
    this.#bytesLeft = (maxOutputTokens + SLACK_TOKENS) * MAX_BYTES_PER_TOKEN + echoBytes;
    this.#parser = createParser({
      maxBufferSize: MAX_EVENT_CHARACTERS + echoBytes,
      onEvent: ({ data }) => this.#read(data.trim()),
      onError({ type }) {
        if (type === "max-buffer-size-exceeded") throw malformed("has an event that does not end");
      },
    });
  }

  push(chunk: Buffer): void {
    this.#bytesLeft -= chunk.length;
    if (this.#bytesLeft < 0) throw malformed("went on past the output limit");
    if (this.#wholeReply?.push(chunk)) return;
    const wasBetweenEvents = this.#isBetweenEvents;
    this.#isBetweenEvents =
      chunk[chunk.length - 1] === LINE_FEED && chunk[chunk.length - 2] === LINE_FEED;
    const isWhole = wasBetweenEvents && this.#isBetweenEvents;
    const text = isWhole ? chunk.toString() : this.#text.write(chunk);
    // Engines send each token as one line in a chunk of its own, which needs no parser.
    if (isWhole && isOneDataLine(text)) this.#read(text.slice(DATA_FIELD.length).trim());
    else
      this.#parser.feed(!this.#hasText && text.startsWith(BYTE_ORDER_MARK) ? text.slice(1) : text);
    this.#hasText ||= text !== "";
  }

  end(): void {
    if (this.#wholeReply) this.#read(Buffer.concat(this.#wholeReply.splice(0)).toString());
    // Some servers close without the blank line that ends their last event.
    if (!this.hasFinished) this.#parser.feed("\n\n");
    this.#read("[DONE]");
  }

  #read(data: string): void {
    if (data === "" || this.hasFinished) return;
    if (data === "[DONE]") {
      const ending = this.reader.finish();
      this.hasFinished = true;
      for (const event of ending) this.#emit(event);
      return;
    }
    if (--this.#eventsLeft < 0) throw malformed("went on past the output limit");
    for (const event of this.reader.read(data)) this.#emit(event);
  }
}

/** For text that ends with a blank line. */
function isOneDataLine(text: string): boolean {
  const isOneLine = text.indexOf("\n") === text.length - 2 && !text.includes("\r");
  return isOneLine && text.startsWith(DATA_FIELD);
}
