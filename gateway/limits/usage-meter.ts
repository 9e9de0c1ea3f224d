import type { GenerationEvent, Usage } from "../core/events.ts";
import type { Sharing } from "../engines/replica.ts";

/** About right for English. It counts only until the engine says better. */
const BYTES_PER_TOKEN = 4;

export interface TokenCounts {
  readonly prompt: number;
  readonly cached: number;
  readonly output: number;
  /** An engine reports usage only at a reply's end, so work that was cut short is estimated. */
  readonly isEstimate: boolean;
}

/** All the engine work done for one request, attempts that failed or were cancelled included. */
export class UsageMeter {
  attempts = 0;
  /** Of the latest attempt. */
  sharing: Sharing | undefined;
  /** What the engines reported, summed. */
  usage: Usage | undefined;
  readonly estimatedPromptTokens: number;
  #unreportedPrompts = 0;
  #unreportedOutputTokens = 0;
  #attemptEvents = 0;

  constructor(bodyBytes: number) {
    this.estimatedPromptTokens = Math.ceil(bodyBytes / BYTES_PER_TOKEN);
  }

  get tokens(): TokenCounts {
    const { promptTokens = 0, cachedTokens = 0, outputTokens = 0 } = this.usage ?? {};
    return {
      prompt: promptTokens + this.#unreportedPrompts * this.estimatedPromptTokens,
      cached: cachedTokens,
      output: outputTokens + this.#unreportedOutputTokens,
      isEstimate: this.#unreportedPrompts > 0,
    };
  }

  beginAttempt(): void {
    this.attempts++;
    this.#unreportedPrompts++;
    this.#attemptEvents = 0;
  }

  /** An engine that failed before any output is taken to have done no work. */
  noteEngineFailure(): void {
    if (this.#attemptEvents === 0) this.#unreportedPrompts--;
  }

  note(event: GenerationEvent): void {
    if (event.kind !== "finish") {
      this.#attemptEvents++;
      this.#unreportedOutputTokens++;
    } else if (event.usage !== undefined) {
      this.#unreportedPrompts--;
      this.#unreportedOutputTokens -= this.#attemptEvents;
      this.usage = sumOf(this.usage, event.usage);
    }
  }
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
