import type { Usage } from "../core/events.ts";
import { imagesIn, TOKENS_PER_IMAGE } from "../core/images.ts";
import { type ChatInput, hasImages, type TextInput } from "../core/request.ts";
import { AttemptUsage, BYTES_PER_TOKEN, type Pace } from "./attempt-usage.ts";
import { billOf, NO_TOKENS, plus, type TokenCounts } from "./bill.ts";

/** All that one request has asked of engines, refused and cancelled attempts included. */
export class UsageMeter {
  /** Of the attempts that begin from now on. */
  pace: Pace | undefined;
  readonly #attempts: AttemptUsage[] = [];

  /** With `isPromptPaid`, an earlier choice pays for the prompt. Rates count it all the same. */
  constructor(
    readonly estimatedPromptTokens: number,
    readonly isPromptPaid = false,
  ) {}

  get estimatedPromptBytes(): number {
    return this.estimatedPromptTokens * BYTES_PER_TOKEN;
  }

  get attempts(): number {
    return this.#attempts.length;
  }

  get latest(): AttemptUsage | undefined {
    return this.#attempts.at(-1);
  }

  /** What the engines reported, summed. */
  get usage(): Usage | undefined {
    let sum: Usage | undefined;
    for (const { received } of this.#attempts) {
      if (received.finish?.usage) sum = sumOf(sum, received.finish.usage);
    }
    return sum;
  }

  /** All that was asked for, since a rate's job is to bound load. */
  get tokens(): TokenCounts {
    return this.#attempts.reduce((sum, each) => plus(sum, this.#loadOf(each)), NO_TOKENS);
  }

  /** Only the work that was done. Under padding, it is nothing that a hit could have changed. */
  get billedTokens(): TokenCounts {
    const estimate = this.estimatedPromptTokens;
    const bill = this.#attempts.reduce((sum, each) => plus(sum, billOf(each, estimate)), NO_TOKENS);
    return this.isPromptPaid ? { ...bill, prompt: 0, cached: 0 } : bill;
  }

  beginAttempt(): AttemptUsage {
    if (this.latest) this.latest.isReplaced = true;
    const attempt = new AttemptUsage(this.pace);
    this.#attempts.push(attempt);
    return attempt;
  }

  /**
   * What a quota is charged. Cached tokens count like any others, so that no quota can tell a hit. How
   * far an engine had got with a padded reply that was cut short is just what padding hides, so that
   * is charged for what was let out, and never less than was set aside.
   */
  chargeFor(reservedTokens: number): number {
    if (this.latest?.pace === undefined || this.latest.released.finish) {
      const { prompt, output } = this.tokens;
      return prompt + output;
    }
    let tokens = 0;
    for (const { released, isFailureReleased, didNoWork, isReplaced } of this.#attempts) {
      // Leaving out a failure that the caller was shown tells it nothing more.
      if (isFailureReleased || (didNoWork && isReplaced)) continue;
      tokens += this.estimatedPromptTokens + released.estimatedTokens;
    }
    return Math.max(reservedTokens, tokens);
  }

  #loadOf({ received, didNoWork }: AttemptUsage): TokenCounts {
    if (didNoWork) return NO_TOKENS;
    const usage = received.finish?.usage;
    return {
      prompt: usage?.promptTokens ?? this.#likelyPromptTokens,
      cached: usage?.cachedTokens ?? 0,
      output: usage?.outputTokens ?? received.estimatedTokens,
      isEstimate: usage === undefined,
    };
  }

  /** An engine may have given the count with some attempt's first event. */
  get #likelyPromptTokens(): number {
    const counted = this.#attempts.find(({ received }) => received.promptTokens !== undefined);
    return counted?.received.promptTokens ?? this.estimatedPromptTokens;
  }
}

export function estimatePromptTokens(bodyBytes: number, input: ChatInput | TextInput): number {
  if (input.kind === "text" && input.tokenIds) return input.tokenIds.length;
  const images = input.kind === "chat" && hasImages(input) ? imagesIn(input) : [];
  const imageBytes = images.reduce((sum, { url }) => sum + url.length, 0);
  const textTokens = Math.ceil(Math.max(0, bodyBytes - imageBytes) / BYTES_PER_TOKEN);
  return textTokens + images.length * TOKENS_PER_IMAGE;
}

/** A count that is unknown in either is unknown in the sum. */
export function sumOf(earlier: Usage | undefined, later: Usage): Usage {
  if (earlier === undefined) return later;
  const add = (left?: number, right?: number): number | undefined =>
    left === undefined || right === undefined ? undefined : left + right;
  return {
    promptTokens: earlier.promptTokens + later.promptTokens,
    outputTokens: earlier.outputTokens + later.outputTokens,
    cachedTokens: add(earlier.cachedTokens, later.cachedTokens),
    reasoningTokens: add(earlier.reasoningTokens, later.reasoningTokens),
  };
}
