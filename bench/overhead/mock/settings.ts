export const MODEL = "mock";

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
}

/** An engine that takes time, and serves its requests in the order they came. */
export interface Pace {
  readonly maxRunning: number;
  readonly firstTokenMs: number;
  readonly tokenIntervalMs: number;
}
