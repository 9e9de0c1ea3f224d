/**
 * What every engine produces and every client API renders. A stream ends with one `finish`, or
 * throws a GatewayError.
 */
export type GenerationEvent = OutputEvent | FinishEvent;

export type OutputEvent = (TextEvent | ReasoningEvent | ToolCallEvent | RefusalEvent) & {
  /** On a reply's first event, where the engine has said by then. No cache changes it. */
  readonly promptTokens?: number;
  /** Tokens since the last event that gave no output, as when they completed no character. */
  readonly silentTokens?: number;
};

export interface EventStream extends AsyncIterableIterator<GenerationEvent, undefined, undefined> {
  /**
   * While its reader waits in `next`, output is offered to `shortcut` first. With many streams open,
   * waking each one's chain of promises for every token costs more than rendering the token.
   */
  offerTo?(shortcut: Shortcut): void;
}

export interface Shortcut {
  /** False leaves the event to `next`. Whatever it throws ends the stream, and `next` throws it. */
  takes(event: OutputEvent): boolean;
}

export interface TextEvent {
  readonly kind: "text";
  /** May be empty, for a token that completes no character. */
  readonly text: string;
  readonly logprobs?: readonly TokenLogprob[];
}

export interface ReasoningEvent {
  readonly kind: "reasoning";
  readonly text: string;
}

/** A piece of one tool call. Calls are numbered from 0, and their pieces may interleave. */
export interface ToolCallEvent {
  readonly kind: "toolCall";
  readonly index: number;
  readonly id?: string;
  readonly name?: string;
  /** The next part of its arguments. */
  readonly text: string;
}

/** Stands in place of a tool call that the gateway rejected. No engine produces one. */
export interface RefusalEvent {
  readonly kind: "refusal";
  readonly text: string;
}

export interface FinishEvent {
  readonly kind: "finish";
  readonly reason: "stop" | "length" | "tool_calls" | "content_filter";
  /** The stop string that ended the reply, where the engine says. */
  readonly stopText?: string;
  readonly usage?: Usage;
  /** Of a request for embeddings or scores, whose only event this is. */
  readonly results?: readonly PooledResult[];
  /** For each token of the prompt but the first, candidates by their ids, as vLLM gives them. */
  readonly promptLogprobs?: readonly (Readonly<Record<string, RankedToken>> | null)[];
  /** From our own worker, in place of log probabilities. Only the gateway's own requests get one. */
  readonly logitDigest?: string;
  /** The reply's label and rejected calls, which every API gives as `kvfence`. */
  readonly flow?: {
    readonly label: object | undefined;
    readonly rejected: readonly object[];
    readonly isSessionLost?: boolean;
  };
}

/** A vector, as numbers or in base64, or a score. */
export interface PooledResult {
  readonly index: number;
  readonly value: string | number | readonly number[];
}

export function isCutOff({ reason }: FinishEvent): boolean {
  return reason === "length" || reason === "content_filter";
}

export interface Usage {
  readonly promptTokens: number;
  readonly outputTokens: number;
  /** Absent means unknown, not zero. */
  readonly cachedTokens?: number;
  readonly reasoningTokens?: number;
}

export interface Alternative {
  readonly token: string;
  readonly logprob: number;
  readonly bytes: readonly number[] | null;
}

export interface TokenLogprob extends Alternative {
  readonly top: readonly Alternative[];
  /** An echoed prompt's first token, which nothing came before to predict. */
  readonly isUnscored?: boolean;
}

export interface RankedToken {
  readonly logprob: number;
  readonly rank?: number | null;
  readonly decoded_token?: string | null;
}

/** Roughly what an object costs in memory besides its text. */
const OBJECT_BYTES = 64;
const NUMBER_BYTES = 8;

/** Roughly the memory that holding an event takes. */
export function sizeOf(event: GenerationEvent): number {
  if (event.kind === "finish") {
    const bytes = event.promptLogprobs?.reduce(plusSizeOfRanking, OBJECT_BYTES) ?? OBJECT_BYTES;
    return (event.results ?? []).reduce(plusSizeOfResult, bytes);
  }
  const logprobs = event.kind === "text" ? (event.logprobs ?? []) : [];
  const objectCount = logprobs.reduce((count, { top }) => count + 1 + top.length, 1);
  return event.text.length + objectCount * OBJECT_BYTES;
}

function plusSizeOfRanking(sum: number, ranking: object | null): number {
  return sum + Object.keys(ranking ?? {}).length * OBJECT_BYTES;
}

function plusSizeOfResult(sum: number, { value }: PooledResult): number {
  if (typeof value === "number") return sum + OBJECT_BYTES;
  return sum + OBJECT_BYTES + value.length * (typeof value === "string" ? 1 : NUMBER_BYTES);
}
