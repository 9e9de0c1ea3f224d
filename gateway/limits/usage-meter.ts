import type { GenerationEvent, OutputEvent, Usage } from "../core/events.ts";
import { imagesIn, TOKENS_PER_IMAGE } from "../core/images.ts";
import { type ChatInput, hasImages, type TextInput } from "../core/request.ts";
import { Bill, type TokenCounts } from "./bill.ts";

/** About right for English. It counts only until the engine says better. */
const BYTES_PER_TOKEN = 4;

export type { TokenCounts };

/**
 * All that one request has asked of engines, refused and cancelled attempts included. A rate is
 * charged for that, since its job is to bound load. The `bill` holds only the work that was done.
 */
export class UsageMeter {
  attempts = 0;
  /** What the engines reported, summed. */
  usage: Usage | undefined;
  readonly estimatedPromptTokens: number;
  readonly bill: Bill;
  #unreportedPrompts = 0;
  #unreportedOutputTokens = 0;
  #attemptTokens = 0;
  /** As the engine gave it with an attempt's first event. */
  #earlyPromptTokens: number | undefined;
  /** For paced replies: the prompts sent and the output let out, and whether the last reply was whole. */
  #paced: { prompt: number; output: number; isWhole: boolean } | undefined;

  constructor(estimatedPromptTokens: number) {
    this.estimatedPromptTokens = estimatedPromptTokens;
    this.bill = new Bill(estimatedPromptTokens);
  }

  get estimatedPromptBytes(): number {
    return this.estimatedPromptTokens * BYTES_PER_TOKEN;
  }

  get tokens(): TokenCounts {
    const { promptTokens = 0, cachedTokens = 0, outputTokens = 0 } = this.usage ?? {};
    return {
      prompt:
        promptTokens +
        this.#unreportedPrompts * (this.#earlyPromptTokens ?? this.estimatedPromptTokens),
      cached: cachedTokens,
      output: outputTokens + this.#unreportedOutputTokens,
      isEstimate: this.#unreportedPrompts > 0,
    };
  }

  /** What a bill or a trace may show. Under padding, that is nothing that a hit could have changed. */
  get billedTokens(): TokenCounts {
    return this.bill.tokens;
  }

  beginAttempt(): void {
    this.bill.beginAttempt();
    this.attempts++;
    this.#unreportedPrompts++;
    this.#attemptTokens = 0;
  }

  /** An engine that failed before any output is taken to have done no work. */
  noteEngineFailure(): void {
    if (this.#attemptTokens === 0) this.#unreportedPrompts--;
  }

  note(event: GenerationEvent): void {
    this.bill.noteReceived(event);
    if (event.kind !== "finish") {
      this.#earlyPromptTokens ??= event.promptTokens;
      this.#attemptTokens += estimatedTokensIn(event);
      this.#unreportedOutputTokens += estimatedTokensIn(event);
    } else if (event.usage !== undefined) {
      this.#unreportedPrompts--;
      this.#unreportedOutputTokens -= this.#attemptTokens;
      this.usage = sumOf(this.usage, event.usage);
    }
  }

  beginPaced(): void {
    const { prompt = 0, output = 0 } = this.#paced ?? {};
    this.#paced = { prompt: prompt + this.estimatedPromptTokens, output, isWhole: false };
  }

  /** The caller is shown this failure, so not charging for it shows nothing more. */
  noteFailureReleased(): void {
    if (this.#paced !== undefined) this.#paced.prompt -= this.estimatedPromptTokens;
  }

  noteReleased(event: GenerationEvent): void {
    this.bill.noteReleased(event);
    if (this.#paced === undefined) return;
    if (event.kind === "finish") this.#paced.isWhole = true;
    else this.#paced.output += estimatedTokensIn(event);
  }

  /**
   * What a quota is charged. Cached tokens count like any others, so that no quota can tell a hit. How
   * far an engine had got with a padded reply that was cut short is just what padding hides, so that
   * is charged for what was let out, and never less than was set aside.
   */
  chargeFor(reservedTokens: number): number {
    if (this.#paced?.isWhole === false && this.attempts > 0) {
      return Math.max(reservedTokens, this.#paced.prompt + this.#paced.output);
    }
    const { prompt, output } = this.tokens;
    return prompt + output;
  }
}

export function estimatePromptTokens(bodyBytes: number, input: ChatInput | TextInput): number {
  const images = input.kind === "chat" && hasImages(input) ? imagesIn(input) : [];
  const imageBytes = images.reduce((sum, { url }) => sum + url.length, 0);
  const textTokens = Math.ceil(Math.max(0, bodyBytes - imageBytes) / BYTES_PER_TOKEN);
  return textTokens + images.length * TOKENS_PER_IMAGE;
}

/** Engines may send several tokens in one event. */
function estimatedTokensIn({ text }: OutputEvent): number {
  return Math.max(1, Math.floor(text.length / BYTES_PER_TOKEN));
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
