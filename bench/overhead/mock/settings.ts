export const MODEL = "mock";

export interface MockSettings {
  readonly port?: number;
  readonly replyTokens: number;
  /** Without it, every reply is sent at once. */
  readonly pace?: Pace;
}

/** An engine that takes time, and serves its requests in the order they came. */
export interface Pace {
  readonly slotCount: number;
  readonly firstTokenMs: number;
  readonly tokenIntervalMs: number;
}
