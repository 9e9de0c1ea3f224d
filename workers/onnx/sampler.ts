import { randomUUID } from "node:crypto";
import { type Random, seededRandom } from "../../proto/support/seeded-random.ts";
import type { Sampling__Output as Sampling } from "../../proto/worker/generated/kvfence/v1/Sampling.ts";
import { allows, type TokenMask } from "../grammar/token-mask.ts";

/** Below this, dividing by the temperature overflows, and the choice is greedy anyway. */
const MIN_TEMPERATURE = 1e-5;

interface Candidate {
  readonly token: number;
  readonly weight: number;
}

/** Chooses one request's tokens. The same seed and logits give the same tokens. */
export class Sampler {
  readonly #sampling: Sampling;
  readonly #random: Random;
  readonly #bannedTokens: readonly number[];
  readonly #seenTokens: Set<number>;
  readonly #outputCounts = new Map<number, number>();

  constructor(sampling: Sampling, prompt: readonly number[], bannedTokens: readonly number[]) {
    this.#sampling = sampling;
    this.#random = seededRandom(sampling.seed ?? randomUUID());
    this.#bannedTokens = bannedTokens;
    this.#seenTokens = new Set(prompt);
  }

  /** Overwrites `logits`. A mask takes the place of the banned tokens. */
  next(logits: Float32Array, mask?: TokenMask): number {
    this.#adjust(logits);
    this.#exclude(logits, mask);
    const best = indexOfLargest(logits);
    const { temperature = 1 } = this.#sampling;
    const token = temperature < MIN_TEMPERATURE ? best : this.#draw(logits, best, temperature);
    this.#seenTokens.add(token);
    this.#outputCounts.set(token, (this.#outputCounts.get(token) ?? 0) + 1);
    return token;
  }

  #adjust(logits: Float32Array): void {
    const { presencePenalty = 0, frequencyPenalty = 0, repetitionPenalty = 1 } = this.#sampling;
    if (repetitionPenalty !== 1) {
      for (const token of this.#seenTokens) {
        const logit = logits[token] ?? 0;
        logits[token] = logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty;
      }
    }
    for (const [token, count] of this.#outputCounts) {
      logits[token] = (logits[token] ?? 0) - presencePenalty - frequencyPenalty * count;
    }
    for (const { token, bias } of this.#sampling.biases) {
      logits[token] = (logits[token] ?? 0) + bias;
    }
  }

  #exclude(logits: Float32Array, mask: TokenMask | undefined): void {
    if (mask === undefined) {
      for (const token of this.#bannedTokens) logits[token] = Number.NEGATIVE_INFINITY;
      return;
    }
    for (let token = 0; token < logits.length; token++) {
      if (!allows(mask, token)) logits[token] = Number.NEGATIVE_INFINITY;
    }
  }

  #draw(logits: Float32Array, best: number, temperature: number): number {
    const largest = logits[best] ?? 0;
    const weights = logits.map((logit) => Math.exp((logit - largest) / temperature));
    const candidates = this.#candidates(weights);
    let remaining = this.#random() * totalWeight(candidates);
    for (const { token, weight } of candidates) {
      remaining -= weight;
      if (remaining < 0) return token;
    }
    return best;
  }

  /** Applies top-k, top-p and min-p in that order. The best token's weight is 1. */
  #candidates(weights: Float32Array): Candidate[] {
    const { topK = 0, topP = 1, minP = 0 } = this.#sampling;
    let floor = Number.MIN_VALUE;
    if (topK > 0 && topK < weights.length) {
      floor = Math.max(floor, weights.toSorted().at(-topK) ?? 0);
    }
    const total = weights.reduce((sum, weight) => (weight >= floor ? sum + weight : sum), 0);
    // Tokens below this share cannot add up to the mass that top-p cuts, so need no sorting.
    floor = Math.max(floor, minP, Math.min(1, ((1 - topP) * total) / weights.length));

    const candidates: Candidate[] = [];
    weights.forEach((weight, token) => {
      if (weight >= floor) candidates.push({ token, weight });
    });
    return topP < 1 ? nucleus(candidates, topP * total) : candidates;
  }
}

/** The fewest heaviest candidates that reach `mass`. */
function nucleus(candidates: Candidate[], mass: number): Candidate[] {
  const kept: Candidate[] = [];
  let keptMass = 0;
  for (const candidate of candidates.sort((left, right) => right.weight - left.weight)) {
    kept.push(candidate);
    keptMass += candidate.weight;
    if (keptMass >= mass) break;
  }
  return kept;
}

function totalWeight(candidates: readonly Candidate[]): number {
  return candidates.reduce((sum, { weight }) => sum + weight, 0);
}

function indexOfLargest(values: Float32Array): number {
  let best = 0;
  for (let index = 1; index < values.length; index++) {
    if ((values[index] ?? 0) > (values[best] ?? 0)) best = index;
  }
  return best;
}
