/**
 * What every engine produces and every client API renders. A stream ends with one `finish`, or
 * throws a GatewayError.
 */
export type GenerationEvent = TextEvent | FinishEvent;

export type EventStream = AsyncGenerator<GenerationEvent, void, undefined>;

export interface TextEvent {
  readonly kind: "text";
  /** May be empty: the first token is reported even if it completes no character. */
  readonly text: string;
}

export interface FinishEvent {
  readonly kind: "finish";
  readonly reason: "stop" | "length";
  readonly usage?: Usage;
}

export interface Usage {
  readonly promptTokens: number;
  readonly outputTokens: number;
  /** Absent means unknown, not zero. */
  readonly cachedTokens?: number;
}
