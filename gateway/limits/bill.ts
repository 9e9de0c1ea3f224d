import type { FinishEvent, GenerationEvent, Usage } from "../core/events.ts";

export interface TokenCounts {
  readonly prompt: number;
  readonly cached: number;
  readonly output: number;
  /** Some of the work ended without the engine's final counts. */
  readonly isEstimate: boolean;
}

/** A paced reply waits for a schedule. Padding hides its hits as well. */
export type Pace = "lanes" | "padding";

/** How much of one reply has passed some point. */
class Progress {
  outputEvents = 0;
  promptTokens: number | undefined;
  finish: FinishEvent | undefined;

  note(event: GenerationEvent): void {
    if (event.kind === "finish") {
      this.finish = event;
      return;
    }
    this.outputEvents++;
    this.promptTokens ??= event.promptTokens;
  }
}

/** One attempt on one replica. */
class Entry {
  readonly received = new Progress();
  readonly released = new Progress();
  usageSoFar: (() => Partial<Usage>) | undefined;
  hasFailed = false;

  constructor(readonly pace: Pace | undefined) {}
}

const NOTHING: TokenCounts = { prompt: 0, cached: 0, output: 0, isEstimate: false };

/** What one request is billed. An attempt counts from its first token, when its prompt has been computed. */
export class Bill {
  /** Of the attempts that begin from now on. */
  pace: Pace | undefined;
  readonly #entries: Entry[] = [];
  readonly #estimatedPromptTokens: number;

  constructor(estimatedPromptTokens: number) {
    this.#estimatedPromptTokens = estimatedPromptTokens;
  }

  get tokens(): TokenCounts {
    return this.#entries.map((entry) => this.#tokensOf(entry)).reduce(plus, NOTHING);
  }

  /** It takes the place of an attempt that failed, of which the caller then gets nothing. */
  beginAttempt(): void {
    if (this.#entries.at(-1)?.hasFailed) this.#entries.pop();
    this.#entries.push(new Entry(this.pace));
  }

  noteReceived(event: GenerationEvent): void {
    this.#entries.at(-1)?.received.note(event);
  }

  noteReleased(event: GenerationEvent): void {
    this.#entries.at(-1)?.released.note(event);
  }

  follow(usageSoFar: Entry["usageSoFar"]): void {
    const entry = this.#entries.at(-1);
    if (entry) entry.usageSoFar = usageSoFar;
  }

  /** Not for an attempt that the caller or the gateway stopped. */
  noteFailure(): void {
    const entry = this.#entries.at(-1);
    if (entry) entry.hasFailed = true;
  }

  #tokensOf(entry: Entry): TokenCounts {
    const { outputEvents, finish } = entry.pace ? entry.released : entry.received;
    const known = finish ? { ...finish.usage } : countsWhenCutShort(entry);
    const hasBegun = outputEvents > 0 || (known.promptTokens !== undefined && !entry.hasFailed);
    if (!(finish || hasBegun)) return NOTHING;

    const prompt = known.promptTokens ?? this.#estimatedPromptTokens;
    // The reply's end could have shown any hit, and stopping must not cost more than finishing.
    const cached = known.cachedTokens ?? (finish ? 0 : prompt);
    return {
      prompt,
      cached: entry.pace === "padding" ? 0 : cached,
      output: known.outputTokens ?? outputEvents,
      isEstimate: finish?.usage === undefined,
    };
  }
}

/** How far an engine had got with a paced reply is just what is hidden, so nothing here depends on it. */
function countsWhenCutShort({ pace, released, usageSoFar }: Entry): Partial<Usage> {
  const soFar = usageSoFar?.() ?? {};
  return pace ? { promptTokens: released.promptTokens, cachedTokens: soFar.cachedTokens } : soFar;
}

function plus(left: TokenCounts, right: TokenCounts): TokenCounts {
  return {
    prompt: left.prompt + right.prompt,
    cached: left.cached + right.cached,
    output: left.output + right.output,
    isEstimate: left.isEstimate || right.isEstimate,
  };
}
