import { hash } from "node:crypto";
import type { TokenMask } from "../grammar/token-mask.ts";
import { Decoder, type DecoderOptions } from "./decoder.ts";
import type { Chunk } from "./paged-attention.ts";
import { Sampler, type SamplerSpec } from "./sampler.ts";

export interface StepPart extends Chunk {
  readonly id: number;
  /** False for a chunk of the prompt that is not its last. */
  readonly wantsToken: boolean;
  /** Given when a sequence wants its first token. */
  readonly sampler?: SamplerSpec;
  readonly mask?: TokenMask;
}

export interface StepTask {
  readonly parts: readonly StepPart[];
  /** The sequences that have ended since the last step. */
  readonly closedIds: readonly number[];
}

export interface NextToken {
  readonly token: number;
  /** With the first token of a sequence that asks for it. */
  readonly logitDigest?: string;
}

/** For each part of a step, its next token if it wanted one. */
export type StepTokens = (NextToken | undefined)[];

/** Owns the model and the samplers. It makes no decisions: the batcher says what to run. */
export class ModelHost {
  readonly #decoder: Decoder;
  readonly #samplers = new Map<number, Sampler>();

  private constructor(decoder: Decoder) {
    this.#decoder = decoder;
  }

  static async load(options: DecoderOptions): Promise<ModelHost> {
    return new ModelHost(await Decoder.load(options));
  }

  async step({ parts, closedIds }: StepTask): Promise<StepTokens> {
    for (const id of closedIds) this.#samplers.delete(id);
    let tokenCount = 0;
    const outputRows = parts.flatMap(({ tokens, wantsToken }) => {
      tokenCount += tokens.length;
      return wantsToken ? tokenCount - 1 : [];
    });
    const logits = await this.#decoder.forward(parts, outputRows);
    return parts.map((part) => (part.wantsToken ? this.#sample(part, logits.shift()) : undefined));
  }

  #sample({ id, sampler: spec, mask }: StepPart, logits: Float32Array | undefined): NextToken {
    if (spec !== undefined) this.#samplers.set(id, new Sampler(spec));
    const sampler = this.#samplers.get(id);
    if (sampler === undefined || logits === undefined)
      throw new Error(`sequence ${id} is not open`);
    const logitDigest = spec?.sampling.digestsLogits ? hash("sha256", logits) : undefined;
    return { token: sampler.next(logits, mask), logitDigest };
  }
}
