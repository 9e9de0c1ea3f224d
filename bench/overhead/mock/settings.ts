export const MODEL = "mock";
/** Opens each line of a body that is new on every request. */
export const STAMP_LEAD = "@@";

export interface MockSettings {
  readonly port?: number;
  readonly replyTokens: number;
  /** The text of each token, in place of a word. */
  readonly token?: string;
  /** A stream that asks for exactly this many tokens gets one, and then stays open. */
  readonly heldMaxTokens?: number;
  /** It also embeds, with vectors of this many numbers. */
  readonly vectorLength?: number;
  /** Without it, every reply is sent at once. */
  readonly pace?: Pace;
  /** A stream that asks for exactly this many tokens gets that much prose, at this rate. */
  readonly steady?: { readonly replyTokens: number; readonly tokensPerSecond: number };
  readonly hasPlugin?: boolean;
}

/** An engine that takes time, and serves its requests in the order they came. */
export interface Pace {
  readonly maxRunning: number;
  readonly firstTokenMs: number;
  readonly tokenIntervalMs: number;
}
