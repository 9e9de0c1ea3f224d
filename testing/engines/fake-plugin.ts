// A double for our plugins, as far as it decides who reuses what. Only an allowance limits its room.
import { randomUUID } from "node:crypto";
import { PromptCache } from "./prompt-cache.ts";

const KEPT_TOKENS = 1_000_000;

export function termsOf({ vllm_xargs, custom_params }) {
  const carrier = vllm_xargs ?? custom_params;
  return carrier && JSON.parse(carrier.kvfence);
}

const sumOf = (entries, field) => entries.reduce((sum, entry) => sum + entry[field], 0);

export class FakePlugin {
  keptTokens = KEPT_TOKENS;
  adapterLoads = 0;
  canSplit = undefined;
  ordersByPriority = undefined;
  holdsPrefixes = true;
  /** A fault: which of `"requests"` and `"warmups"` read every partition. */
  crossesAudiences = undefined;
  #instanceId = randomUUID();
  #pinned = new PromptCache(Number.POSITIVE_INFINITY);

  /** The pinned openings of the partitions that the request may read. */
  pinnedMatches(prompt, body, blockLength) {
    const terms = termsOf(body);
    if (terms?.partition === undefined) return [];
    const readable = [terms.partition, ...((this.holdsPrefixes && terms.morePartitions) || [])];
    const readsAll = this.crossesAudiences === (terms.warmup ? "warmups" : "requests");
    const mayRead = ({ partition }) => readsAll || readable.includes(partition);
    return this.#pinned.matches(prompt, blockLength, mayRead);
  }

  /** A request with no terms is cached as on a stock engine. Terms with no owner keep nothing. */
  keep(entry, body, cache) {
    const terms = termsOf(body);
    if (terms?.warmup) this.#pin(entry.prompt, body);
    else if (terms === undefined || terms.owner) cache.add({ ...entry, owner: terms?.owner });
  }

  /** Nothing for a route that is not the plugin's. */
  answer({ route, body }, { cache, blockLength }) {
    if (route === "/status") return this.#status(blockLength);
    if (route === "/openings") return { pinnedTokens: this.#ungrouped() };
    if (route === "/reserves") return {};
    if (route === "/renew") return { held: this.#held(body.groups) };
    if (route === "/release") {
      this.#pinned.drop(({ group }) => body.groups.includes(group));
      return {};
    }
    if (route !== "/purge") return undefined;
    const isPurged = ({ owner }) =>
      owner !== undefined &&
      (owner.revision ?? 0) < body.revision &&
      owner.purgeTags.some((tag) => body.tags.includes(tag));
    return { freedBlocks: cache.drop(isPurged) + this.#pinned.drop(isPurged) };
  }

  /** As after a load of the adapter whose warm-ups these were. */
  unpin(warmups) {
    const openings = warmups.map(({ body }) => termsOf(body).warmup.opening);
    this.#pinned.drop(({ opening }) => openings.includes(opening));
    this.adapterLoads++;
  }

  /** The openings that it holds. Each has a `prompt` and a `partition`, and a prefix's has a `group`. */
  get pins() {
    return [...this.#pinned];
  }

  #ungrouped() {
    const pins = this.pins.filter(({ group }) => group === undefined);
    return Object.fromEntries(pins.map(({ opening, length }) => [opening, length]));
  }

  #held(groups) {
    const held = Object.fromEntries(groups.map((group) => [group, {}]));
    for (const { group, opening, length } of this.#pinned) {
      if (held[group]) held[group][opening] = length;
    }
    return Object.fromEntries(Object.entries(held).filter(([, each]) => Object.keys(each).length));
  }

  #pin(prompt, body) {
    const { partition, owner, warmup } = termsOf(body);
    const { opening, group } = warmup;
    this.#pinned.drop((entry) => entry.opening === opening);
    const lengths = this.pinnedMatches(prompt, body, 1).map(({ length }) => length);
    const newTokens = prompt.length - Math.max(0, ...lengths);
    if (owner) {
      const { id, capTokens } = owner.allowance;
      const others = this.pins.filter((entry) => entry.owner?.allowance.id === id);
      if (sumOf(others, "newTokens") + newTokens > capTokens) return;
    }
    const { length } = prompt;
    this.#pinned.add({ prompt, partition, opening, group, owner, length, newTokens });
  }

  #status(blockTokens) {
    const operators = this.pins.filter(({ owner }) => owner === undefined);
    const applications = this.pins.filter(({ owner }) => owner !== undefined);
    return {
      protocol: 1,
      instanceId: this.#instanceId,
      blockTokens,
      keptTokens: this.keptTokens,
      pinnableTokens: this.pinnableTokens,
      adapterLoads: this.adapterLoads,
      canSplit: this.canSplit,
      ordersByPriority: this.ordersByPriority,
      holdsPrefixes: this.holdsPrefixes,
      publicTokens: sumOf(operators, "length"),
      prefixTokens: sumOf(applications, "newTokens"),
      usedTokens: 0,
      hasExternalTier: false,
      fencesText: true,
    };
  }
}
