import type { FinishEvent, GenerationEvent, Usage } from "../core/events.ts";

/** About right for English. It counts only until the engine says better. */
export const BYTES_PER_TOKEN = 4;

/** A paced reply waits for a schedule. Padding hides its hits as well. */
export type Pace = "lanes" | "padding";

/** How much of one reply has passed some point. */
class Progress {
  outputEvents = 0;
  /** Engines may send several tokens in one event. */
  estimatedTokens = 0;
  promptTokens: number | undefined;
  finish: FinishEvent | undefined;

  note(event: GenerationEvent): void {
    if (event.kind === "finish") {
      this.finish = event;
      return;
    }
    this.outputEvents++;
    this.estimatedTokens += Math.max(1, Math.floor(event.text.length / BYTES_PER_TOKEN));
    this.promptTokens ??= event.promptTokens;
  }
}

/** What is known of one attempt on one replica. Both the rates and the bill are worked out from it. */
export class AttemptUsage {
  readonly received = new Progress();
  /** What its schedule has let out, if it is paced. */
  readonly released = new Progress();
  usageSoFar: (() => Partial<Usage>) | undefined;
  /** Not set for an attempt that the caller or the gateway stopped. */
  hasFailed = false;
  /** The engine failed before any output, and is taken to have done no work. */
  didNoWork = false;
  /** Its schedule let out an engine's failure in place of a first token. */
  isFailureReleased = false;
  isReplaced = false;

  constructor(readonly pace: Pace | undefined) {}
}
