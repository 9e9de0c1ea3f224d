import type { Partition } from "../../kvcache/prefix-cache.ts";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import type { Finish } from "../../proto/worker/generated/kvfence/v1/Finish.ts";
import type { Sampling__Output as Sampling } from "../../proto/worker/generated/kvfence/v1/Sampling.ts";
import type { Constraint } from "../grammar/grammar-threads.ts";
import { replyShapeOf } from "../grammar/reply-shape.ts";
import type { TokenMask } from "../grammar/token-mask.ts";
import type { LoadedModel } from "../loaded-model.ts";
import type { Slot } from "../onnx/model-host.ts";
import { Refusal } from "../refusal.ts";
import type { Prompt } from "../text/prompt-encoder.ts";
import type { BlockStore } from "./block-store.ts";
import { MemoryPlaces } from "./memory-places.ts";
import { Reply } from "./reply.ts";
import { Scheduler } from "./scheduler.ts";
import { Sequence, type SequenceSpec } from "./sequence.ts";

export interface Job {
  readonly path: QueuePath;
  readonly prompt: Prompt;
  readonly partition: Partition<Slot>;
  readonly sampling: Sampling;
  readonly stop: readonly string[];
  readonly maxOutputTokens: number;
  readonly signal: AbortSignal;
  /** The job takes no further step until this resolves, so a slow reader pauses its own reply. */
  /** The first call also gives the prompt's length. */
  onText(text: string, promptTokens?: number): Promise<void> | void;
}

type NextToken = (mask?: TokenMask) => Promise<number>;

/**
 * Text is held back while it may be a tool call or a stop string. An empty event this often tells the
 * gateway that the reply has not stalled.
 */
const HEARTBEAT_TOKENS = 8;

const nowMs = (): number => performance.now();

export const DEFAULT_SAMPLING: Sampling = { biases: [], ignoreEos: false };

/** Runs a request: it waits for a place in memory, is tokenised, and takes turns on the model. */
export class Generator {
  readonly places: MemoryPlaces;
  readonly #model: LoadedModel;
  readonly #store: BlockStore;
  readonly #modelTurns = new Scheduler(nowMs);
  #computedTokens = 0;

  constructor(model: LoadedModel, store: BlockStore, maxRunningRequests: number) {
    this.#model = model;
    this.#store = store;
    this.places = new MemoryPlaces(maxRunningRequests, nowMs);
  }

  /** Positions that the model has run so far, prompt and output together. */
  get computedTokens(): number {
    return this.#computedTokens;
  }

  async generate(job: Job): Promise<Finish> {
    const { path, sampling, signal } = job;
    if (sampling.biases.some(({ token }) => token >= this.#model.architecture.vocabularySize)) {
      throw new Refusal("invalid_request", "logit_bias names a token that this model lacks.");
    }
    const { text, grammars } = this.#model;
    const shape =
      job.prompt.kind === "chat" ? replyShapeOf(job.prompt, text.facts.callSyntax) : undefined;
    return this.places.run(path, signal, async () => {
      const prompt = await text.encode(path, job.prompt, signal);
      const constraint = shape && grammars.constrain(path, shape);
      try {
        return await this.#reply(job, prompt, constraint);
      } finally {
        constraint?.close();
      }
    });
  }

  /** Computes `prompt` into `partition`, and calls `whilePinned` before letting go of its blocks. */
  prefill<Result>(
    path: QueuePath,
    { prompt, partition }: Pick<SequenceSpec, "prompt" | "partition">,
    signal: AbortSignal,
    whilePinned: () => Result,
  ): Promise<Result> {
    const spec = { prompt, partition, sampling: DEFAULT_SAMPLING, bannedTokens: [] };
    return this.places.run(path, signal, () =>
      this.#withSequence(path, spec, signal, (nextToken) => nextToken().then(whilePinned)),
    );
  }

  #reply(job: Job, prompt: number[], constraint: Constraint | undefined): Promise<Finish> {
    const { path, partition, sampling, signal } = job;
    const { suppressedTokens, contextTokens } = this.#model;
    const spec = { prompt, partition, sampling, bannedTokens: suppressedTokens };
    const reply = new Reply(this.#model, {
      prompt: job.prompt,
      stop: job.stop,
      maxTokens: Math.min(job.maxOutputTokens, contextTokens - prompt.length),
      isConstrained: constraint !== undefined,
      ignoresEndTokens: sampling.ignoreEos,
    });
    return this.#withSequence(path, spec, signal, async (nextToken, sequence) => {
      for (let index = 0; reply.finish === undefined; index++) {
        const token = await nextToken(await constraint?.nextMask(signal));
        constraint?.accept(token);
        const text = reply.push(token);
        if (index === 0) await job.onText(text, prompt.length);
        else if (text !== "" || index % HEARTBEAT_TOKENS === 0) await job.onText(text);
      }
      return { ...reply.finish, promptTokens: prompt.length, cachedTokens: sequence.cachedTokens };
    });
  }

  async #withSequence<Result>(
    path: QueuePath,
    spec: SequenceSpec,
    signal: AbortSignal,
    use: (nextToken: NextToken, sequence: Sequence) => Promise<Result>,
  ): Promise<Result> {
    const sequence = new Sequence(this.#model.runner, this.#store, spec);
    const nextToken = async (mask?: TokenMask): Promise<number> => {
      for (;;) {
        const token = await this.#modelTurns.run(path, signal, () => sequence.advance(mask));
        if (token !== undefined) return token;
      }
    };
    try {
      return await use(nextToken, sequence);
    } finally {
      this.#computedTokens += sequence.computedTokens;
      await sequence.close();
    }
  }
}
