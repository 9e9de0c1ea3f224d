import type { Sampling__Output as Sampling } from "../../proto/worker/generated/kvfence/v1/Sampling.ts";
import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import type { TokenMask } from "../grammar/token-mask.ts";
import { Decoder, type DecoderOptions } from "./decoder.ts";
import { KvBuffer, type KvShape } from "./kv-buffer.ts";
import { Sampler } from "./sampler.ts";
import { WorkingMemory } from "./working-memory.ts";

/** Where a cached block's tensors lie in the model thread. It is the cache's payload. */
export type Slot = number;

export interface OpenTask {
  readonly id: number;
  readonly prompt: readonly number[];
  /** The cached blocks that the prompt starts with. */
  readonly slots: readonly Slot[];
  readonly sampling: Sampling;
  readonly bannedTokens: readonly number[];
}

export interface StepTask {
  readonly id: number;
  readonly tokens: readonly number[];
  /** False for a chunk of the prompt that is not its last. */
  readonly wantsToken: boolean;
  readonly mask?: TokenMask;
}

export interface SaveTask {
  readonly id: number;
  readonly blocks: readonly { readonly blockIndex: number; readonly slot: Slot }[];
}

interface Sequence {
  kv: KvBuffer;
  tokenCount: number;
  readonly sampler: Sampler;
}

const SPARE_BUFFERS = 4;

/** Owns the model and all KV tensors. It makes no decisions: the scheduler says what to do. */
export class ModelHost {
  readonly #decoder: Decoder;
  readonly #shape: KvShape;
  readonly #memory: WorkingMemory;
  readonly #sequences = new Map<number, Sequence>();
  readonly #blocks: KvBuffer[] = [];

  private constructor(decoder: Decoder, shape: KvShape) {
    this.#decoder = decoder;
    this.#shape = shape;
    this.#memory = new WorkingMemory(shape, SPARE_BUFFERS);
  }

  static async load(options: DecoderOptions): Promise<ModelHost> {
    return new ModelHost(await Decoder.load(options), options.architecture);
  }

  open({ id, prompt, slots, sampling, bannedTokens }: OpenTask): void {
    const kv = this.#memory.take(prompt.length);
    for (const [blockIndex, slot] of slots.entries()) {
      kv.copyFrom(this.#blockAt(slot), 0, blockIndex * BLOCK_TOKENS, BLOCK_TOKENS);
    }
    const sampler = new Sampler(sampling, prompt, bannedTokens);
    this.#sequences.set(id, { kv, tokenCount: slots.length * BLOCK_TOKENS, sampler });
  }

  async step({ id, tokens, wantsToken, mask }: StepTask): Promise<number | undefined> {
    const sequence = this.#sequence(id);
    const totalTokens = sequence.tokenCount + tokens.length;
    if (totalTokens > sequence.kv.capacityTokens) {
      const larger = this.#memory.take(totalTokens);
      larger.copyFrom(sequence.kv, 0, 0, sequence.tokenCount);
      this.#memory.giveBack(sequence.kv);
      sequence.kv = larger;
    }
    const logits = await this.#decoder.forward(sequence.kv, sequence.tokenCount, tokens);
    sequence.tokenCount = totalTokens;
    return wantsToken ? sequence.sampler.next(logits, mask) : undefined;
  }

  save({ id, blocks }: SaveTask): void {
    const { kv } = this.#sequence(id);
    for (const { blockIndex, slot } of blocks) {
      this.#blockAt(slot).copyFrom(kv, blockIndex * BLOCK_TOKENS, 0, BLOCK_TOKENS);
    }
  }

  close(id: number): void {
    this.#memory.giveBack(this.#sequence(id).kv);
    this.#sequences.delete(id);
  }

  #blockAt(slot: Slot): KvBuffer {
    this.#blocks[slot] ??= new KvBuffer(this.#shape, BLOCK_TOKENS);
    return this.#blocks[slot];
  }

  #sequence(id: number): Sequence {
    const sequence = this.#sequences.get(id);
    if (sequence === undefined) throw new Error(`sequence ${id} is not open`);
    return sequence;
  }
}
