import { setMaxListeners } from "node:events";
import { credential } from "../../proto/config/fields.ts";
import { InputError } from "../../proto/input/input-error.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { ChatEndpoint, RequestFailure } from "../chat-endpoint.ts";
import { type ExtraBody, extraBodyOf, withExtraBody } from "../extra-body.ts";
import { tokensPerWordOf } from "../token-rate.ts";
import type { BatchReply } from "./arithmetic.ts";
import type { RatesFlags } from "./settings.ts";

/** It comes last, so that no two prompts share more than the template's opening. */
const ASK_FOR_LONG_REPLY = "\nWrite a very long story with these words.";
const PROBE_WORDS = 8;

/** Sends batches of prompts that no cache has seen. */
export class RatesClient {
  readonly #endpoint: ChatEndpoint;
  readonly #key: string | undefined;
  readonly #extraBody: ExtraBody;
  readonly #signal: AbortSignal;
  #wordCount = PROBE_WORDS;

  constructor(flags: RatesFlags, signal: AbortSignal) {
    this.#key = flags.key?.trim() || undefined;
    if (!credential.optional().safeParse(this.#key).success)
      throw new InputError("the key has a space or a non-ASCII character");
    this.#extraBody = extraBodyOf(flags.extraBody);
    this.#endpoint = new ChatEndpoint(flags.url, flags.model);
    this.#signal = signal;
    // Every request of a batch listens to it.
    setMaxListeners(0, signal);
  }

  /** Learns how many words make a prompt of this length, and warms the engine up with one. */
  async prepare(promptTokens: number, outputTokens: number): Promise<void> {
    const tokensIn = async (wordCount: number): Promise<number> =>
      (await this.#ask(wordCount, 1)).promptTokens;
    try {
      const tokensPerWord = (await tokensPerWordOf(tokensIn)) ?? 1;
      const missingTokens = promptTokens - (await tokensIn(PROBE_WORDS));
      this.#wordCount = PROBE_WORDS + Math.max(0, Math.round(missingTokens / tokensPerWord));
      await this.#ask(this.#wordCount, outputTokens);
    } catch (error) {
      const isRefusal = error instanceof RequestFailure && error.status && error.status < 500;
      if (!isRefusal) throw error;
      const advice = `. Lower --prompt-tokens, or remove a field: --extra-body '{"ignore_eos":null}'`;
      throw new InputError(error.message + (error.status === 400 ? advice : ""));
    }
  }

  sendBatch(batchSize: number, outputTokens: number): Promise<BatchReply[]> {
    const startedMs = performance.now();
    const send = (): Promise<BatchReply> => this.#ask(this.#wordCount, outputTokens, startedMs);
    return Promise.all(Array.from({ length: batchSize }, send));
  }

  /** Also ends the requests that are still running. */
  close(): Promise<void> {
    return this.#endpoint.close();
  }

  async #ask(wordCount: number, maxTokens: number, batchStartedMs = 0): Promise<BatchReply> {
    const wanted = {
      messages: [{ role: "user", content: freshText(wordCount) + ASK_FOR_LONG_REPLY }],
      max_tokens: maxTokens,
      temperature: 0,
      ignore_eos: true,
    };
    const fields = withExtraBody(wanted, this.#extraBody);
    const sentMs = performance.now() - batchStartedMs;
    const reply = await this.#endpoint.ask(this.#key, fields, { signal: this.#signal });
    const { promptTokens, cachedTokens = 0, outputTokens } = reply;
    if (!promptTokens || outputTokens === undefined)
      throw new Error(`${this.#endpoint.root} reports no token usage, so it cannot be measured`);
    return {
      promptTokens,
      cachedTokens,
      outputTokens,
      pieceTimesMs: reply.tokenTimesMs.map((timeMs) => sentMs + timeMs),
      endMs: sentMs + reply.lastByteMs,
    };
  }
}
