import type { Partition } from "../../kvcache/prefix-cache.ts";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import type { Finish } from "../../proto/worker/generated/kvfence/v1/Finish.ts";
import type { Sampling__Output as Sampling } from "../../proto/worker/generated/kvfence/v1/Sampling.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { Constraint } from "../grammar/grammar-threads.ts";
import { replyShapeOf } from "../grammar/reply-shape.ts";
import type { LoadedModel } from "../loaded-model.ts";
import type { Page } from "../onnx/kv-pool.ts";
import type { Prompt } from "../text/prompt-encoder.ts";
import type { BlockStore } from "./block-store.ts";
import type { Lane, SendText } from "./lane.ts";
import { Reply } from "./reply.ts";
import { Sequence, type SequenceSpec } from "./sequence.ts";

/** Where a request takes its turns, and what ends it early. */
export interface Sender {
  readonly lane: Lane;
  readonly path: QueuePath;
  readonly signal: AbortSignal;
}

export interface Job extends Sender {
  readonly prompt: Prompt;
  readonly partition: Partition<Page>;
  readonly sampling: Sampling;
  readonly stop: readonly string[];
  readonly maxOutputTokens: number;
  readonly send: SendText;
}

/**
 * Text is held back while it may be a tool call or a stop string. An empty event this often tells the
 * gateway that the reply has not stalled.
 */
const HEARTBEAT_TOKENS = 8;

export const DEFAULT_SAMPLING: Sampling = { biases: [], ignoreEos: false, digestsLogits: false };

/** Runs a request: it waits for a place in memory, is tokenised, and joins its lane's steps. */
export class Generator {
  readonly #model: LoadedModel;
  readonly #store: BlockStore;
  #computedTokens = 0;

  constructor(model: LoadedModel, store: BlockStore) {
    this.#model = model;
    this.#store = store;
  }

  /** Positions that the model has run so far, prompt and output together. */
  get computedTokens(): number {
    return this.#computedTokens;
  }

  async generate(job: Job): Promise<Finish> {
    const { lane, path, sampling, signal } = job;
    if (sampling.biases.some(({ token }) => token >= this.#model.architecture.vocabularySize)) {
      throw new Refusal("invalid_request", "logit_bias names a token that this model lacks.");
    }
    const { text, places } = lane;
    const shape =
      job.prompt.kind === "chat" ? replyShapeOf(job.prompt, text.facts.callSyntax) : undefined;
    return places.run(path, signal, async () => {
      const prompt = await text.encode(path, job.prompt, signal);
      const constraint = shape && text.constrain(path, shape);
      try {
        return await this.#reply(job, prompt, constraint);
      } finally {
        constraint?.close();
      }
    });
  }

  /** Computes `prompt`, and calls `keep` before freeing its pages. Its sender must hold a place. */
  prefill<Result>(
    { lane, path, signal }: Sender,
    { prompt, partition }: Pick<SequenceSpec, "prompt" | "partition">,
    keep: (sequence: Sequence) => Result,
  ): Promise<Result> {
    const spec = {
      prompt,
      partition,
      sampling: DEFAULT_SAMPLING,
      bannedTokens: [],
      isWarmup: true,
    };
    return this.#withSequence(spec, async (sequence) => {
      await lane.batcher.nextToken(path, sequence, undefined, signal);
      return keep(sequence);
    });
  }

  #reply(job: Job, prompt: number[], constraint: Constraint | undefined): Promise<Finish> {
    const { lane, path, partition, sampling, signal } = job;
    const { suppressedTokens, contextTokens } = this.#model;
    const spec = { prompt, partition, sampling, bannedTokens: suppressedTokens };
    const reply = new Reply(lane.text.facts, {
      prompt: job.prompt,
      stop: job.stop,
      maxTokens: Math.min(job.maxOutputTokens, contextTokens - prompt.length),
      isConstrained: constraint !== undefined,
      ignoresEndTokens: sampling.ignoreEos,
    });
    return this.#withSequence(spec, async (sequence) => {
      for (let index = 0; reply.finish === undefined; index++) {
        const mask = constraint?.nextMask(signal);
        // The first mask compiles the grammar, which nobody else should wait for.
        if (mask !== undefined && index > 0) lane.expect(mask);
        const token = await lane.batcher.nextToken(path, sequence, await mask, signal);
        constraint?.accept(token);
        const text = reply.push(token);
        const counts = { cachedTokens: sequence.cachedTokens, outputTokens: index + 1 };
        if (index === 0) await job.send(text, { ...counts, promptTokens: prompt.length });
        else if (text !== "" || index % HEARTBEAT_TOKENS === 0) await job.send(text, counts);
      }
      const { cachedTokens, logitDigest } = sequence;
      return { ...reply.finish, promptTokens: prompt.length, cachedTokens, logitDigest };
    });
  }

  async #withSequence<Result>(
    spec: SequenceSpec,
    use: (sequence: Sequence) => Promise<Result>,
  ): Promise<Result> {
    const sequence = new Sequence(this.#store, spec);
    try {
      return await use(sequence);
    } finally {
      this.#computedTokens += sequence.computedTokens;
      sequence.close();
      this.#model.runner.close(sequence.id);
    }
  }
}
