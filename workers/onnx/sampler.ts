import { randomUUID } from "node:crypto";
import { type Random, seededRandom } from "../../proto/support/seeded-random.ts";
import type { Sampling__Output as Sampling } from "../../proto/worker/generated/kvfence/v1/Sampling.ts";
import { allows, type TokenMask } from "../grammar/token-mask.ts";
import { lightestOfHeaviest } from "./heaviest.ts";

/** Below this, dividing by the temperature overflows, and the choice is greedy anyway. */
const MIN_TEMPERATURE = 1e-5;

export interface SamplerSpec {
  readonly sampling: Sampling;
  readonly prompt: readonly number[];
  readonly bannedTokens: readonly number[];
}

export function isGreedy({ temperature = 1 }: Sampling): boolean {
  return temperature < MIN_TEMPERATURE;
}

/** Chooses one request's tokens. The same seed and logits give the same tokens. */
export class Sampler {
  readonly #sampling: Sampling;
  readonly #random: Random;
  readonly #bannedTokens: readonly number[];
  readonly #seenTokens: Set<number>;
  readonly #outputCounts = new Map<number, number>();

  constructor({ sampling, prompt, bannedTokens }: SamplerSpec) {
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
    const token = isGreedy(this.#sampling) ? best : this.#draw(logits, best);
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

  #draw(logits: Float32Array, best: number): number {
    const { temperature = 1 } = this.#sampling;
    const largest = logits[best] ?? 0;
    const weights = logits;
    for (let token = 0; token < logits.length; token++) {
      weights[token] = Math.exp(((logits[token] ?? 0) - largest) / temperature);
    }
    const total = this.#keepCandidates(weights);
    let remaining = this.#random() * total;
    for (let token = 0; token < weights.length; token++) {
      remaining -= weights[token] ?? 0;
      if (remaining < 0) return token;
    }
    return best;
  }

  /** Applies top-k, top-p and min-p in that order, and gives the mass left. The best weight is 1. */
  #keepCandidates(weights: Float32Array): number {
    const { topK = 0, topP = 1, minP = 0 } = this.#sampling;
    const hasTopK = topK > 0 && topK < weights.length;
    const mass = dropBelow(weights, hasTopK ? lightestOfHeaviest(weights, "count", topK) : 0);
    const floor = Math.max(minP, topP < 1 ? lightestOfHeaviest(weights, "mass", topP * mass) : 0);
    return floor > 0 ? dropBelow(weights, floor) : mass;
  }
}

/** Gives the mass that is left. */
function dropBelow(weights: Float32Array, floor: number): number {
  let mass = 0;
  for (let token = 0; token < weights.length; token++) {
    const weight = weights[token] ?? 0;
    if (weight >= floor) mass += weight;
    else weights[token] = 0;
  }
  return mass;
}

function indexOfLargest(values: Float32Array): number {
  let best = 0;
  for (let index = 1; index < values.length; index++) {
    if ((values[index] ?? 0) > (values[best] ?? 0)) best = index;
  }
  return best;
}
