import { sum } from "../stats/sum.ts";

/** One reply of a batch. Times are from when the batch was sent. */
export interface BatchReply {
  readonly promptTokens: number;
  readonly cachedTokens: number;
  readonly outputTokens: number;
  /** When each piece of text arrived. A piece may hold several tokens. */
  readonly pieceTimesMs: readonly number[];
  readonly endMs: number;
}

/** With fewer, one piece more or less would move the rate by over a quarter. */
const MIN_ARRIVALS = 4;

/** Of requests for one token each. What the engine took from its cache is not counted. */
export function prefillTpsOf(replies: readonly BatchReply[]): number {
  const computed = sum(replies.map((reply) => reply.promptTokens - reply.cachedTokens));
  return (1000 * computed) / Math.max(...replies.map((reply) => reply.endMs));
}

/**
 * Over the time in which every request was decoding: after the last prefill, and before the first
 * reply ended. Nothing if there was too little such time, as when the engine queued some of them.
 */
export function decodeTpsOf(replies: readonly BatchReply[]): number | undefined {
  const fromMs = Math.max(...replies.map((reply) => reply.pieceTimesMs[0] ?? reply.endMs));
  const toMs = Math.min(...replies.map((reply) => reply.pieceTimesMs.at(-1) ?? 0));
  let tokenCount = 0;
  for (const reply of replies) {
    const within = reply.pieceTimesMs.filter((timeMs) => timeMs > fromMs && timeMs <= toMs);
    if (new Set(within).size < MIN_ARRIVALS) return undefined;
    tokenCount += within.length * tokensPerPieceOf(reply);
  }
  return (1000 * tokenCount) / (toMs - fromMs);
}

function tokensPerPieceOf({ outputTokens, pieceTimesMs, endMs }: BatchReply): number {
  const [firstMs = 0, lastMs = 0] = [pieceTimesMs[0], pieceTimesMs.at(-1)];
  // A model that is made to go on past its answer may end in tokens that have no text.
  const shareWithText = (lastMs - firstMs) / (endMs - firstMs);
  return ((outputTokens - 1) * shareWithText) / (pieceTimesMs.length - 1);
}
