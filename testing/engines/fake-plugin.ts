// A double for our plugins, as far as it decides who reuses what. Its room never runs out.
import { randomUUID } from "node:crypto";
import { PromptCache } from "./prompt-cache.ts";

const KEPT_TOKENS = 1_000_000;

export function termsOf({ vllm_xargs, custom_params }) {
  const carrier = vllm_xargs ?? custom_params;
  return carrier && JSON.parse(carrier.kvfence);
}

export class FakePlugin {
  keptTokens = KEPT_TOKENS;
  adapterLoads = 0;
  canSplit = undefined;
  ordersByPriority = undefined;
  #instanceId = randomUUID();
  #pinned = new PromptCache(Number.POSITIVE_INFINITY);
  #pinnedTokens = {};

  /** The pinned openings of the partition that the request may read. */
  pinnedMatches(prompt, body, blockLength) {
    const partition = termsOf(body)?.partition;
    return this.#pinned.matches(prompt, blockLength, (entry) => entry.partition === partition);
  }

  /** A request with no terms is cached as on a stock engine. Terms with no owner keep nothing. */
  keep(entry, body, cache) {
    const terms = termsOf(body);
    if (terms?.warmup) this.#pin(entry.prompt, terms);
    else if (terms === undefined || terms.owner) cache.add({ ...entry, owner: terms?.owner });
  }

  /** Nothing for a route that is not the plugin's. */
  answer({ route, body }, { cache, blockLength }) {
    if (route === "/status") return this.#status(blockLength);
    if (route === "/openings") return { pinnedTokens: this.#pinnedTokens };
    if (route === "/reserves") return {};
    if (route !== "/purge") return undefined;
    const isPurged = ({ owner }) =>
      owner?.revision < body.revision && owner.purgeTags.some((tag) => body.tags.includes(tag));
    return { freedBlocks: cache.drop(isPurged) };
  }

  /** As after a load of the adapter whose warm-ups these were. */
  unpin(warmups) {
    const openings = warmups.map(({ body }) => termsOf(body).warmup.opening);
    this.#pinned.drop(({ opening }) => openings.includes(opening));
    for (const opening of openings) delete this.#pinnedTokens[opening];
    this.adapterLoads++;
  }

  #pin(prompt, { partition, warmup: { opening } }) {
    this.#pinned.drop((entry) => entry.opening === opening);
    this.#pinned.add({ prompt, partition, opening });
    this.#pinnedTokens[opening] = prompt.length;
  }

  #status(blockTokens) {
    const publicTokens = Object.values(this.#pinnedTokens).reduce((sum, each) => sum + each, 0);
    return {
      protocol: 1,
      instanceId: this.#instanceId,
      blockTokens,
      keptTokens: this.keptTokens,
      pinnableTokens: this.pinnableTokens,
      adapterLoads: this.adapterLoads,
      canSplit: this.canSplit,
      ordersByPriority: this.ordersByPriority,
      publicTokens,
      usedTokens: 0,
      hasExternalTier: false,
      fencesText: true,
    };
  }
}
