/** How an engine's cache is measured out. */
export interface Grain {
  readonly blockTokens: number;
  /** Window and Mamba layers hold a fixed amount for each conversation, beside what grows with it. */
  readonly checkpoint?: Checkpoint | undefined;
}

interface Checkpoint {
  /** The room that a conversation takes beyond its length. */
  readonly tokens: number;
  /** A short one takes less: at most this many times its length. */
  readonly maxFactor: number;
}

/** The part of a cache that public prompts leave. */
export interface Room extends Grain {
  readonly tokens: number;
}

const NO_CHECKPOINT: Checkpoint = { tokens: 0, maxFactor: 1 };

/** The room that a conversation of this length takes, in whole blocks. */
export function roomFor(tokens: number, grain: Grain): number {
  const { blockTokens, checkpoint = NO_CHECKPOINT } = grain;
  const wholeTokens = Math.ceil(tokens / blockTokens) * blockTokens;
  return Math.min(wholeTokens + checkpoint.tokens, wholeTokens * checkpoint.maxFactor);
}

/** The longest conversation of whole blocks that fits in this room. */
export function longestIn(roomTokens: number, grain: Grain): number {
  const { blockTokens, checkpoint = NO_CHECKPOINT } = grain;
  const tokens = Math.max(roomTokens - checkpoint.tokens, roomTokens / checkpoint.maxFactor);
  return Math.floor(tokens / blockTokens) * blockTokens;
}
