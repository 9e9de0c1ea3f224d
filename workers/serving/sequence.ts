import type { Lease } from "../../kvcache/lease.ts";
import type { Partition } from "../../kvcache/prefix-cache.ts";
import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import type { TokenMask } from "../grammar/token-mask.ts";
import type { Page } from "../onnx/kv-pool.ts";
import type { NextToken, StepPart } from "../onnx/model-host.ts";
import { isGreedy, type SamplerSpec } from "../onnx/sampler.ts";
import type { BlockStore } from "./block-store.ts";
import type { PartShape } from "./step-costs.ts";

export interface SequenceSpec extends SamplerSpec {
  readonly partition: Partition<Page>;
  /** It computes every block after its first miss, since the cache will be given their pages. */
  readonly isWarmup?: boolean;
}

let nextId = 0;

/** One request's tokens, its pages and its lease on the cache. */
export class Sequence {
  readonly id = nextId++;
  logitDigest: string | undefined;
  readonly #store: BlockStore;
  readonly #spec: SequenceSpec;
  readonly #tokens: number[];
  #pages: Page[] = [];
  /** Those of its pages that the cache has not taken over. */
  readonly #ownPages = new Set<Page>();
  #lease: Lease<Page> | undefined;
  #doneTokens = 0;
  #cachedTokens = 0;

  constructor(store: BlockStore, spec: SequenceSpec) {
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

  get isDecoding(): boolean {
    return this.#tokens.length > this.#spec.prompt.length;
  }

  /** All that is left before the next token. The first call looks the prompt up in the cache. */
  pending(): PartShape {
    this.#lease ??= this.#lookUp();
    return {
      position: this.#doneTokens,
      tokenCount: this.#tokens.length - this.#doneTokens,
      draws: !isGreedy(this.#spec.sampling),
    };
  }

  /** The next `tokenCount` of the pending tokens. Until `complete`, the step may write to the pages. */
  begin(tokenCount: number, mask: TokenMask | undefined): StepPart {
    const position = this.#doneTokens;
    const end = position + tokenCount;
    while (this.#pages.length * BLOCK_TOKENS < end) {
      const page = this.#store.takePage();
      this.#pages.push(page);
      this.#ownPages.add(page);
    }
    const chunk = { id: this.id, tokens: this.#tokens.slice(position, end), position };
    if (end < this.#tokens.length) return { ...chunk, pages: this.#pages, wantsToken: false };
    const { prompt, sampling, bannedTokens } = this.#spec;
    const sampler = this.isDecoding ? undefined : { prompt, sampling, bannedTokens };
    return { ...chunk, pages: this.#pages, wantsToken: true, sampler, mask };
  }

  /** Only now do new blocks enter the cache, so nobody finds one before its page is written. */
  complete(tokenCount: number, next: NextToken | undefined): void {
    this.#doneTokens += tokenCount;
    if (this.#lease !== undefined && this.#doneTokens - this.#lease.tokenCount >= BLOCK_TOKENS) {
      const done = this.#tokens.slice(0, this.#doneTokens);
      this.#lease.extend(done, performance.now(), (blockIndex) => this.handOver(blockIndex));
    }
    if (next !== undefined) this.#tokens.push(next.token);
    else this.#skipCached();
    this.logitDigest ??= next?.logitDigest;
  }

  /** Gives the cache the page of a block that it has computed. */
  handOver(blockIndex: number): Page {
    const page = this.#pages[blockIndex];
    if (page !== undefined && this.#ownPages.delete(page)) return page;
    throw new Error(`block ${blockIndex} is not this sequence's to give`);
  }

  /** Not while a step runs it. */
  close(): void {
    this.#lease?.release(performance.now());
    for (const page of this.#ownPages) this.#store.freePage(page);
    this.#ownPages.clear();
  }

  /** A prefix that has been dropped leaves a gap at the start of a conversation, whose own blocks remain. */
  #skipCached(): void {
    const lease = this.#lease;
    if (this.#spec.isWarmup || lease?.tokenCount !== this.#doneTokens) return;
    lease.extend(this.#spec.prompt.slice(0, -1), performance.now());
    this.#pages = [...this.#pages, ...lease.payloads.slice(this.#pages.length)];
    this.#cachedTokens += lease.tokenCount - this.#doneTokens;
    this.#doneTokens = lease.tokenCount;
  }

  #lookUp(): Lease<Page> {
    const { partition, prompt } = this.#spec;
    // The last token is always computed, since its logits are not cached.
    const lease = partition.acquire(prompt.slice(0, -1), performance.now());
    this.#pages = lease.payloads;
    this.#cachedTokens = lease.tokenCount;
    this.#doneTokens = lease.tokenCount;
    return lease;
  }
}
