/** All that the time of one sequence's part of a step depends on. */
export interface PartShape {
  readonly position: number;
  readonly tokenCount: number;
  /** Its token is drawn at random, which takes longer than finding the likeliest. */
  readonly draws: boolean;
}

/** A step takes `stepMs`, mostly to read the weights, and more for each of its parts. */
export interface StepCosts {
  readonly stepMs: number;
  readonly partMs: number;
  readonly tokenMs: number;
  readonly drawMs: number;
  /** For each earlier position, whose K and V are fetched once for the part. */
  readonly positionMs: number;
  /** For each token and each position that it attends to. */
  readonly pairMs: number;
}

export function partCostMs(costs: StepCosts, { position, tokenCount, draws }: PartShape): number {
  const attentionMs = position * (costs.positionMs + tokenCount * costs.pairMs);
  return costs.partMs + tokenCount * costs.tokenMs + attentionMs + (draws ? costs.drawMs : 0);
}

/** The time that a step may take, by the estimate of `costs`. */
export interface StepLimit {
  readonly costs: StepCosts;
  readonly roomMs: number;
}

export const NO_LIMIT: StepLimit = {
  costs: { stepMs: 0, partMs: 0, tokenMs: 0, drawMs: 0, positionMs: 0, pairMs: 0 },
  roomMs: Number.POSITIVE_INFINITY,
};
