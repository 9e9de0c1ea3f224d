import type { Lease } from "../../kvcache/lease.ts";
import type { Partition } from "../../kvcache/prefix-cache.ts";
import type { TokenMask } from "../grammar/token-mask.ts";
import type { OpenTask, SaveTask, Slot } from "../onnx/model-host.ts";
import type { ModelRunner } from "../onnx/model-runner.ts";
import type { BlockStore } from "./block-store.ts";

/** Small enough that others' decode steps wait a fraction of a second, at no cost in throughput. */
const PREFILL_CHUNK_TOKENS = 128;

export interface SequenceSpec extends Pick<OpenTask, "prompt" | "sampling" | "bannedTokens"> {
  readonly partition: Partition<Slot>;
}

let nextId = 0;

/**
 * One request's tokens, its working memory and its lease on the cache. `advance` must run in a
 * turn on the model thread, so that nobody can look up a new block before its tensors are saved.
 */
export class Sequence {
  readonly #id = nextId++;
  readonly #model: ModelRunner;
  readonly #store: BlockStore;
  readonly #spec: SequenceSpec;
  readonly #tokens: number[];
  #lease: Lease<Slot> | undefined;
  #doneTokens = 0;
  #cachedTokens = 0;

  constructor(model: ModelRunner, store: BlockStore, spec: SequenceSpec) {
    this.#model = model;
    this.#store = store;
    this.#spec = spec;
    this.#tokens = [...spec.prompt];
  }

  get cachedTokens(): number {
    return this.#cachedTokens;
  }

  get computedTokens(): number {
    return this.#doneTokens - this.#cachedTokens;
  }

  /** Runs a chunk of the prompt or one decode step. Returns a new token once the prompt is done. */
  async advance(mask?: TokenMask): Promise<number | undefined> {
    const lease = this.#lease ?? (await this.#open());
    const tokens = this.#tokens.slice(this.#doneTokens, this.#doneTokens + PREFILL_CHUNK_TOKENS);
    const wantsToken = this.#doneTokens + tokens.length === this.#tokens.length;
    const token = await this.#model.step({ id: this.#id, tokens, wantsToken, mask });
    this.#doneTokens += tokens.length;
    await this.#cacheNewBlocks(lease);
    if (token !== undefined) this.#tokens.push(token);
    return token;
  }

  /** Gives back the lease and the working memory. Unlike `advance`, it may be called at any time. */
  async close(): Promise<void> {
    if (this.#lease === undefined) return;
    this.#lease.release(performance.now());
    await this.#model.close(this.#id);
  }

  async #open(): Promise<Lease<Slot>> {
    const { partition, prompt, sampling, bannedTokens } = this.#spec;
    // The last token is always computed, since its logits are not cached.
    const lease = partition.acquire(prompt.slice(0, -1), performance.now());
    this.#lease = lease;
    this.#cachedTokens = lease.tokenCount;
    this.#doneTokens = lease.tokenCount;
    await this.#model.open({ id: this.#id, prompt, slots: lease.payloads, sampling, bannedTokens });
    return lease;
  }

  async #cacheNewBlocks(lease: Lease<Slot>): Promise<void> {
    if (this.#doneTokens - lease.tokenCount < this.#store.cache.blockTokens) return;
    const blocks: SaveTask["blocks"][number][] = [];
    lease.extend(this.#tokens.slice(0, this.#doneTokens), performance.now(), (blockIndex) => {
      const slot = this.#store.takeSlot();
      blocks.push({ blockIndex, slot });
      return slot;
    });
    if (blocks.length > 0) await this.#model.save({ id: this.#id, blocks });
  }
}
