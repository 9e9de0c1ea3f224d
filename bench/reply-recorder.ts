import type { IncomingHttpHeaders } from "node:http";
import { createParser } from "eventsource-parser";
import type { ClientApi, ReplyPart, Usage } from "./client-apis.ts";

/** One event of a stream that carried output. */
export interface Frame {
  readonly data: string;
  readonly output: string;
  /** Its output is the answer's own text, and not reasoning or a call. */
  readonly isText: boolean;
}

/** Times are from just before the request was sent. Counts are absent if the server gave none. */
export interface TimedReply extends Usage {
  readonly headersMs: number;
  readonly firstByteMs: number;
  readonly firstTokenMs: number;
  readonly lastByteMs: number;
  /** When each piece of output arrived, in a streamed reply. */
  readonly tokenTimesMs: readonly number[];
  readonly frames: readonly Frame[];
  readonly text: string;
  /** Its log probabilities, or the parts of its vectors. */
  readonly scores: readonly number[];
  readonly headers: IncomingHttpHeaders;
  /** Each chunk of the reply, or its one body, without the output. */
  readonly metadata: readonly object[];
}

const MAX_REPLY_BYTES = 64 * 1024 * 1024;
const MAX_REPLY_MS = 3_600_000;

/** Notes when each part of one reply arrives. Its clock starts when it is made. */
export class ReplyRecorder {
  readonly #startedMs = performance.now();
  readonly #decoder = new TextDecoder();
  readonly #events = createParser({ onEvent: ({ data }) => this.#noteBody(data) });
  readonly #api: ClientApi;
  readonly #isStreamed: boolean;
  readonly #onToken: (() => void) | undefined;
  readonly #tokenTimesMs: number[] = [];
  readonly #frames: Frame[] = [];
  readonly #metadata: object[] = [];
  readonly #scores: (readonly number[])[] = [];
  #headers: IncomingHttpHeaders = {};
  #headersMs = 0;
  #firstByteMs: number | undefined;
  #lastByteMs = 0;
  #sizeBytes = 0;
  #wholeBody = "";
  #text = "";
  #usage: Usage = {};
  #hasFinished = false;

  constructor(api: ClientApi, isStreamed: boolean, onToken?: () => void) {
    this.#api = api;
    this.#isStreamed = isStreamed;
    this.#onToken = onToken;
  }

  noteHeaders(headers: IncomingHttpHeaders): void {
    this.#headersMs = performance.now() - this.#startedMs;
    this.#headers = headers;
  }

  noteBytes(chunk: Uint8Array): void {
    this.#lastByteMs = performance.now() - this.#startedMs;
    this.#firstByteMs ??= this.#lastByteMs;
    this.#sizeBytes += chunk.length;
    if (this.#sizeBytes > MAX_REPLY_BYTES || this.#lastByteMs > MAX_REPLY_MS)
      throw new Error("the reply does not end");
    const text = this.#decoder.decode(chunk, { stream: true });
    if (this.#isStreamed) this.#events.feed(text);
    else this.#wholeBody += text;
  }

  finish(): TimedReply {
    if (!this.#isStreamed) this.#noteBody(this.#wholeBody);
    if (!this.#hasFinished) throw new Error(`what it sent is not a whole ${this.#api.noun}`);
    return {
      headersMs: this.#headersMs,
      firstByteMs: this.#firstByteMs ?? this.#lastByteMs,
      firstTokenMs: this.#tokenTimesMs[0] ?? this.#lastByteMs,
      lastByteMs: this.#lastByteMs,
      tokenTimesMs: this.#isStreamed ? this.#tokenTimesMs : [],
      text: this.#text,
      scores: this.#scores.flat(),
      frames: this.#frames,
      ...this.#usage,
      headers: this.#headers,
      metadata: this.#metadata,
    };
  }

  #noteBody(data: string): void {
    if (data.trim() === "[DONE]") return;
    const { output, text = "", scores, isFinished, hasFailed, usage, metadata } = this.#read(data);
    if (hasFailed) throw new Error("the reply ended in an error");
    if (metadata) this.#metadata.push(metadata);
    if (scores) this.#scores.push(scores);
    if (usage) this.#noteUsage(usage);
    this.#hasFinished ||= Boolean(isFinished);
    if (output === undefined) return;
    this.#text += text;
    this.#tokenTimesMs.push(this.#lastByteMs);
    this.#frames.push({ data, output, isText: text !== "" });
    this.#onToken?.();
  }

  /** A stream may give the prompt's counts first and the reply's last. */
  #noteUsage({ promptTokens, cachedTokens, outputTokens }: Usage): void {
    this.#usage = {
      promptTokens: promptTokens ?? this.#usage.promptTokens,
      cachedTokens: cachedTokens ?? this.#usage.cachedTokens,
      outputTokens: outputTokens ?? this.#usage.outputTokens,
    };
  }

  #read(data: string): ReplyPart {
    try {
      return this.#api.read(JSON.parse(data));
    } catch {
      throw new Error(`what it sent is not a ${this.#api.noun}`);
    }
  }
}
