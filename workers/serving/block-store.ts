import { PrefixCache } from "../../kvcache/prefix-cache.ts";
import { BLOCK_TOKENS, type WorkerSettings } from "../../proto/worker/settings.ts";
import type { Slot } from "../onnx/model-host.ts";

/** The prefix cache. Its blocks hold only slot numbers, which name tensors in the model thread. */
export class BlockStore {
  readonly cache: PrefixCache<Slot>;
  readonly #freeSlots: Slot[] = [];
  #slotCount = 0;

  constructor(settings: WorkerSettings) {
    this.cache = new PrefixCache<Slot>({
      model: settings.source,
      blockTokens: BLOCK_TOKENS,
      capacityBlocks: Math.floor(settings.cacheTokens / BLOCK_TOKENS),
      idleTtlMs: settings.idleTtlMs,
      eviction: settings.eviction,
      onDrop: (slot) => this.#freeSlots.push(slot),
    });
  }

  /** The cache drops a block before it adds one too many, so slots never outnumber its capacity. */
  takeSlot(): Slot {
    return this.#freeSlots.pop() ?? this.#slotCount++;
  }
}
