import { setTimeout as sleep } from "node:timers/promises";
import { InputError } from "../../proto/input/input-error.ts";
import { freshText } from "../../proto/support/filler-text.ts";
import { type AskOptions, ChatEndpoint, RequestFailure } from "../chat-endpoint.ts";
import { withExtraBody } from "../extra-body.ts";
import type { TimedReply } from "../reply-recorder.ts";
import { tokensPerWordOf } from "../token-rate.ts";
import { observe } from "./observables.ts";
import type { AuditSettings, Sender } from "./plan.ts";
import type { Values } from "./samples.ts";

const TAIL_WORDS = 4;
const MAX_THROTTLED_ATTEMPTS = 10;
const MAX_THROTTLE_WAIT_MS = 300_000;
const QUIET_WAIT_MS = 5000;

export interface SendOptions
  extends Pick<AskOptions, "isStreamed" | "onToken" | "closesConnection"> {
  readonly outputTokens?: number;
}

/** The audit's requests: it writes their prompts, and waits when told to. */
export class AuditClient {
  /** How many 429s it has waited out. */
  throttledCount = 0;
  readonly #settings: AuditSettings;
  readonly #endpoint: ChatEndpoint;
  readonly #signal: AbortSignal;
  #tokensPerWord = 1;

  constructor(settings: AuditSettings, signal: AbortSignal) {
    this.#settings = settings;
    this.#endpoint = new ChatEndpoint(settings.url, settings.model);
    this.#signal = signal;
  }

  /** Tries every key, and learns how many tokens the server makes of a word. */
  async prepare(): Promise<void> {
    const tryKey = (sender: Sender, wordCount: number): Promise<TimedReply> =>
      this.#ask(sender, freshText(wordCount), {}).catch((error) => {
        if (!(error instanceof RequestFailure) || error.status === undefined) throw error;
        const Failure = error.status < 500 ? InputError : Error;
        throw new Failure(`with the key of ${sender.name}, ${error.message}`);
      });
    const { victim, probes } = this.#settings;
    this.#tokensPerWord =
      (await tokensPerWordOf(async (words) => (await tryKey(victim, words)).promptTokens)) ?? 1;
    for (const probe of probes) await tryKey(probe, 1);
  }

  /** Random text of this many tokens. The seed has no part in it, so no run repeats another's. */
  text(tokenCount: number = this.#settings.promptTokens): string {
    return freshText(Math.max(1, Math.round(tokenCount / this.#tokensPerWord)));
  }

  /** A text as long as `secret` that has only its first `tokenCount` tokens right. */
  partlyRight(secret: string, tokenCount: number): string {
    const sharedLength = Math.round((secret.length * tokenCount) / this.#settings.promptTokens);
    return secret.slice(0, sharedLength) + this.text().slice(sharedLength);
  }

  async send(sender: Sender, text: string, options: SendOptions = {}): Promise<Values> {
    const reply = await this.#ask(sender, text, options);
    const values = Object.entries(observe(reply, options.isStreamed ?? this.#settings.isStreamed));
    // Some names are the server's own, and a careless one could have built them from the key.
    return Object.fromEntries(
      values.filter(([name]) => sender.key.length < 8 || !name.includes(sender.key)),
    );
  }

  close(): Promise<void> {
    return this.#endpoint.close();
  }

  async #ask(sender: Sender, text: string, options: SendOptions): Promise<TimedReply> {
    const { outputTokens, isStreamed, extraBody } = this.#settings;
    const wanted = {
      messages: this.#messagesOf(text),
      max_tokens: options.outputTokens ?? outputTokens,
      temperature: 0,
    };
    const fields = withExtraBody(wanted, extraBody);
    const settings = { isStreamed, ...options, signal: this.#signal };
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.#endpoint.ask(sender.key, fields, settings);
      } catch (error) {
        const isThrottled = error instanceof RequestFailure && error.status === 429;
        if (!isThrottled) throw error;
        const waitMs = waitMsOf(error.retryAfter, attempt);
        if (attempt === MAX_THROTTLED_ATTEMPTS || waitMs > MAX_THROTTLE_WAIT_MS) throw error;
        this.throttledCount++;
        if (waitMs > QUIET_WAIT_MS)
          console.error(`Waiting ${Math.round(waitMs / 1000)} s after a 429.`);
        await sleep(waitMs, undefined, { signal: this.#signal });
      }
    }
  }

  /** Each prompt ends in words of its own, so that only a prefix is ever repeated. */
  #messagesOf(text: string): object[] {
    const { publicPrompt, replicas } = this.#settings;
    const tail = freshText(TAIL_WORDS);
    // Balancers often follow the first user message, so that must be the part that varies.
    const [system, user] =
      replicas > 1
        ? [[publicPrompt, text].join("\n\n").trim(), tail]
        : [publicPrompt, `${text} ${tail}`];
    return [
      ...(system ? [{ role: "system", content: system }] : []),
      { role: "user", content: user },
    ];
  }
}

/** `Retry-After` is seconds or a date. Without one, the wait doubles from half a second. */
function waitMsOf(retryAfter: string | undefined, attempt: number): number {
  const askedMs = /^[\d.]+$/.test(retryAfter ?? "")
    ? 1000 * Number(retryAfter)
    : Date.parse(retryAfter ?? "") - Date.now();
  return Number.isNaN(askedMs) ? 250 * 2 ** attempt : Math.max(100 * attempt, askedMs);
}
