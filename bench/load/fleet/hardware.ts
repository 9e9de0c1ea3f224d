// About a 32B model on two H100s. Sizes are in modelled tokens, and each is sent as one character.

/** Engines and pickers count four characters as a token, so they see a fleet at a quarter scale. */
export const CHARACTERS_PER_REPORTED_TOKEN = 4;

export const REPLICA_COUNT = 8;
export const CACHE_TOKENS = 300_000;
export const BLOCK_TOKENS = 128;
export const PREFILL_TOKENS_PER_SECOND = 16_000;
/** The most that one step prefills. Every running reply waits for it. */
export const CHUNK_TOKENS = 2048;
/** A step reads the weights once, and the context of each reply that it extends. */
export const WEIGHTS_READ_MS = 15;
export const CONTEXT_TOKENS_READ_PER_MS = 25_000;

export function reportedTokens(modelledTokens: number): number {
  return Math.ceil(modelledTokens / CHARACTERS_PER_REPORTED_TOKEN);
}
