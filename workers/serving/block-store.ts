import { PrefixCache } from "../../kvcache/prefix-cache.ts";
import { BLOCK_TOKENS, type WorkerSettings } from "../../proto/worker/settings.ts";
import type { Page } from "../onnx/kv-pool.ts";

/** The prefix cache, and the pages of the KV pool. Each page in use belongs to a block or a sequence. */
export class BlockStore {
  readonly cache: PrefixCache<Page>;
  readonly #freePages: Page[] = [];
  #pageCount = 0;

  constructor(settings: WorkerSettings) {
    this.cache = new PrefixCache<Page>({
      model: settings.source,
      blockTokens: BLOCK_TOKENS,
      capacityBlocks: Math.floor(settings.cacheTokens / BLOCK_TOKENS),
      idleTtlMs: settings.idleTtlMs,
      eviction: settings.eviction,
      onDrop: (page) => this.freePage(page),
    });
  }

  get usedPages(): number {
    return this.#pageCount - this.#freePages.length;
  }

  /** Never fails, so a full cache stops no request. Places and the context bound what sequences take. */
  takePage(): Page {
    return this.#freePages.pop() ?? this.#pageCount++;
  }

  freePage(page: Page): void {
    this.#freePages.push(page);
  }
}
