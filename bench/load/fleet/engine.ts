import { hash } from "node:crypto";
import type { DomainId } from "../../../kvcache/domain.ts";
import type { Lease } from "../../../kvcache/lease.ts";
import { PrefixCache } from "../../../kvcache/prefix-cache.ts";
import { sum } from "../../stats/sum.ts";
import {
  BLOCK_TOKENS,
  CACHE_TOKENS,
  CHUNK_TOKENS,
  CONTEXT_TOKENS_READ_PER_MS,
  PREFILL_TOKENS_PER_SECOND,
  WEIGHTS_READ_MS,
} from "./hardware.ts";

const EVERYONE = { id: "everyone", accounts: [] };
const DIGEST_BYTES = 6;
export const CAPACITY_BLOCKS = Math.floor(CACHE_TOKENS / BLOCK_TOKENS);

export interface Generation {
  readonly salt: string;
  /** A character for each token. */
  readonly prompt: string;
  readonly replyTokens: number;
  /** `madeTokens` counts this one. */
  onToken(madeTokens: number, cachedTokens: number): void;
}

interface Progress {
  readonly lease: Lease<true>;
  readonly cachedTokens: number;
  unfilledTokens: number;
  madeTokens: number;
}

interface Step {
  /** Each gets a token when the step ends. */
  readonly decoding: readonly (readonly [Generation, Progress])[];
  readonly endMs: number;
}

/**
 * Continuous batching with chunked prefill, first come first served, over one LRU prefix cache.
 * A request waits until its prompt fits beside those that are running. Replies take no room.
 */
export class Engine {
  /** Of all the prompts that have been admitted. */
  readonly totals = { promptTokens: 0, cachedTokens: 0 };
  readonly #cache = new PrefixCache<true>({
    model: "",
    blockTokens: 1,
    capacityBlocks: CAPACITY_BLOCKS,
    idleTtlMs: Number.POSITIVE_INFINITY,
    eviction: "pooled",
  });
  /** With a digest of each whole block of the prompt. */
  readonly #waiting = new Map<Generation, readonly number[]>();
  readonly #running = new Map<Generation, Progress>();
  #isStepping = false;

  get load(): { waitingCount: number; runningCount: number; cacheUse: number } {
    return {
      waitingCount: this.#waiting.size,
      runningCount: this.#running.size,
      cacheUse: this.#cache.stats().pinnedBlocks / CAPACITY_BLOCKS,
    };
  }

  add(generation: Generation): void {
    this.#waiting.set(generation, digestsOf(generation.prompt));
    if (!this.#isStepping) this.#run({ decoding: [], endMs: performance.now() });
  }

  /** Harmless once it has ended. */
  remove(generation: Generation): void {
    this.#waiting.delete(generation);
    this.#running.get(generation)?.lease.release(0);
    this.#running.delete(generation);
  }

  /** A step starts when the last was due to end, so late timers do not slow the model down. */
  #run(due: Step): void {
    let step: Step | undefined = due;
    while (step !== undefined && step.endMs <= performance.now()) {
      this.#emit(step.decoding);
      step = this.#plan(step.endMs);
    }
    this.#isStepping = step !== undefined;
    if (step !== undefined)
      setTimeout(() => this.#run(step), Math.max(0, step.endMs - performance.now()));
  }

  /** Gives nothing if there is no work. */
  #plan(startMs: number): Step | undefined {
    const prefillMs = (1000 * this.#prefill()) / PREFILL_TOKENS_PER_SECOND;
    if (this.#running.size === 0) return undefined;
    const decoding = [...this.#running].filter(([, progress]) => progress.unfilledTokens === 0);
    const contextTokens = sum(decoding.map(([{ prompt }]) => prompt.length));
    const readMs = WEIGHTS_READ_MS + contextTokens / CONTEXT_TOKENS_READ_PER_MS;
    return { decoding, endMs: startMs + readMs + prefillMs };
  }

  #emit(decoding: Step["decoding"]): void {
    for (const [generation, progress] of decoding) {
      if (!this.#running.has(generation)) continue;
      generation.onToken(++progress.madeTokens, progress.cachedTokens);
      if (progress.madeTokens === generation.replyTokens) this.remove(generation);
    }
  }

  /** Spends up to one chunk on the oldest prompts, and says how much of it. */
  #prefill(): number {
    let spentTokens = 0;
    const fill = (progress: Progress): void => {
      const tokens = Math.min(progress.unfilledTokens, CHUNK_TOKENS - spentTokens);
      progress.unfilledTokens -= tokens;
      spentTokens += tokens;
    };
    for (const progress of this.#running.values()) fill(progress);
    for (const [generation, digests] of this.#waiting) {
      const progress = spentTokens < CHUNK_TOKENS && this.#admit(generation, digests);
      if (!progress) break;
      fill(progress);
    }
    return spentTokens;
  }

  #admit(generation: Generation, digests: readonly number[]): Progress | undefined {
    const owner = { domain: generation.salt as DomainId, party: EVERYONE };
    const lease = this.#cache.partition(owner).acquire(digests, 0);
    const cachedBlocks = lease.tokenCount;
    if (digests.length - cachedBlocks > CAPACITY_BLOCKS - this.#cache.stats().pinnedBlocks) {
      lease.release(0);
      return undefined;
    }
    lease.extend(digests, 0, () => true);

    const cachedTokens = cachedBlocks * BLOCK_TOKENS;
    const unfilledTokens = generation.prompt.length - cachedTokens;
    const progress = { lease, cachedTokens, unfilledTokens, madeTokens: 0 };
    this.totals.promptTokens += generation.prompt.length;
    this.totals.cachedTokens += cachedTokens;
    this.#waiting.delete(generation);
    this.#running.set(generation, progress);
    return progress;
  }
}

function digestsOf(prompt: string): number[] {
  return Array.from({ length: Math.floor(prompt.length / BLOCK_TOKENS) }, (_, index) => {
    const block = prompt.slice(index * BLOCK_TOKENS, (index + 1) * BLOCK_TOKENS);
    return hash("sha256", block, "buffer").readUIntBE(0, DIGEST_BYTES);
  });
}
