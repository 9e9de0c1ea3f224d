import type { IncomingHttpHeaders } from "node:http";
import { createParser } from "eventsource-parser";
import { z } from "zod";

/** Times are from just before the request was sent. Counts are absent if the server gave none. */
export interface TimedReply {
  readonly headersMs: number;
  readonly firstByteMs: number;
  readonly firstTokenMs: number;
  readonly lastByteMs: number;
  /** When each piece of output arrived, in a streamed reply. */
  readonly tokenTimesMs: readonly number[];
  readonly text: string;
  readonly promptTokens?: number;
  readonly cachedTokens?: number;
  readonly outputTokens?: number;
  readonly headers: IncomingHttpHeaders;
  /** Each chunk of the reply, or its one body, without the choices. */
  readonly metadata: readonly object[];
}

const MAX_REPLY_BYTES = 64 * 1024 * 1024;

const outputSchema = z.object({
  content: z.string().nullish(),
  reasoning: z.unknown().optional(),
  reasoning_content: z.unknown().optional(),
});

const bodySchema = z.looseObject({
  choices: z
    .array(
      z.object({
        delta: outputSchema.nullish(),
        message: outputSchema.nullish(),
        finish_reason: z.string().nullish(),
      }),
    )
    .nullish(),
  usage: z
    .looseObject({
      prompt_tokens: z.number().optional(),
      completion_tokens: z.number().optional(),
      prompt_tokens_details: z.looseObject({ cached_tokens: z.number().nullish() }).nullish(),
    })
    .nullish(),
});

type Usage = z.output<typeof bodySchema>["usage"];

/** Notes when each part of one reply arrives. Its clock starts when it is made. */
export class ReplyRecorder {
  readonly #startedMs = performance.now();
  readonly #decoder = new TextDecoder();
  readonly #events = createParser({ onEvent: ({ data }) => this.#noteBody(data) });
  readonly #isStreamed: boolean;
  readonly #onToken: (() => void) | undefined;
  readonly #tokenTimesMs: number[] = [];
  readonly #metadata: object[] = [];
  #headers: IncomingHttpHeaders = {};
  #headersMs = 0;
  #firstByteMs: number | undefined;
  #lastByteMs = 0;
  #sizeBytes = 0;
  #wholeBody = "";
  #text = "";
  #usage: Usage;
  #hasFinished = false;

  constructor(isStreamed: boolean, onToken?: () => void) {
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
    if (this.#sizeBytes > MAX_REPLY_BYTES) throw new Error("the reply does not end");
    const text = this.#decoder.decode(chunk, { stream: true });
    if (this.#isStreamed) this.#events.feed(text);
    else this.#wholeBody += text;
  }

  finish(): TimedReply {
    if (!this.#isStreamed) this.#noteBody(this.#wholeBody);
    if (!this.#hasFinished) throw new Error("what it sent is not a whole chat completion");
    return {
      headersMs: this.#headersMs,
      firstByteMs: this.#firstByteMs ?? this.#lastByteMs,
      firstTokenMs: this.#tokenTimesMs[0] ?? this.#lastByteMs,
      lastByteMs: this.#lastByteMs,
      tokenTimesMs: this.#isStreamed ? this.#tokenTimesMs : [],
      text: this.#text,
      promptTokens: this.#usage?.prompt_tokens,
      cachedTokens: this.#usage?.prompt_tokens_details?.cached_tokens ?? undefined,
      outputTokens: this.#usage?.completion_tokens,
      headers: this.#headers,
      metadata: this.#metadata,
    };
  }

  #noteBody(json: string): void {
    if (json.trim() === "[DONE]") return;
    const { choices, ...metadata } = parseBody(json);
    if (metadata.error) throw new Error("the reply ended in an error");
    this.#metadata.push(metadata);
    this.#usage = metadata.usage ?? this.#usage;
    const [choice] = choices ?? [];
    const output = choice?.delta ?? choice?.message;
    this.#hasFinished ||= Boolean(choice?.finish_reason);
    if (!(output?.content || output?.reasoning || output?.reasoning_content)) return;
    this.#text += output.content ?? "";
    this.#tokenTimesMs.push(this.#lastByteMs);
    this.#onToken?.();
  }
}

function parseBody(json: string): z.output<typeof bodySchema> {
  try {
    return bodySchema.parse(JSON.parse(json));
  } catch {
    throw new Error("what it sent is not a chat completion");
  }
}
