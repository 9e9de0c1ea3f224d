import { randomInt, randomUUID } from "node:crypto";
import { GatewayError } from "../../../../core/errors.ts";
import type { ModeParts, Probe } from "../base/mode.ts";
import type { Verdict } from "../probes/cache-probe.ts";
import type { Terms } from "./client.ts";
import type { PluginLink } from "./link.ts";
import { GPU_ACCOUNT, probeLengthOf } from "./probe.ts";

/** Every vocabulary has ordinary tokens here. */
const [FIRST_TOKEN, LAST_TOKEN] = [48, 122];
/** Another gateway's probe can hold the room that probes have, for a moment. */
const MAX_TRIES = 3;
/** Callers cannot keep a replica busy with probes that prove nothing. */
const REST_MS = 2000;

const LEAKS: Verdict = { outcome: "leaks", evidence: "counters" };

/** Shows that the plugin keeps audiences apart. It first runs when an application's prefix needs it. */
export class PrefixProbe implements Probe {
  readonly mechanism = "pluginPrefixes";
  readonly hasFallback = true;
  readonly #parts: ModeParts;
  readonly #link: PluginLink;
  #isUsed = false;
  #running: Promise<unknown> | undefined;
  #restedAtMs = 0;

  constructor(parts: ModeParts, link: PluginLink) {
    this.#parts = parts;
    this.#link = link;
  }

  get hasLeaked(): boolean {
    return this.#parts.evidence.trust.hasLeaked(this.mechanism);
  }

  isWanted(): boolean {
    const { context, evidence } = this.#parts;
    const isOffered = this.#link.status?.holdsPrefixes === true && evidence.holds("plugin");
    return isOffered && (this.#isUsed || context.isDoctor === true);
  }

  /** Resolves once its verdict holds, and otherwise rejects. A hang-up leaves the probe running. */
  async require(signal: AbortSignal): Promise<void> {
    const parts = this.#parts;
    const { clock } = parts.context;
    this.#isUsed = true;
    if (parts.evidence.holds(this.mechanism)) return;
    if (!this.hasLeaked && clock.nowMs() >= this.#restedAtMs) {
      // It rejects only if the engine has gone, which leaves no verdict either.
      this.#running ??= parts.runProbe(this, parts.signal).catch(() => {});
      await this.#running;
      this.#running = undefined;
      this.#restedAtMs = clock.nowMs() + REST_MS;
      signal.throwIfAborted();
    }
    if (parts.evidence.holds(this.mechanism)) return;
    const message = "The model server has not been shown to keep prefixes to their audiences.";
    throw new GatewayError("isolation_unproven", message, { isRetryable: true });
  }

  async run(_seal: unknown, signal: AbortSignal): Promise<Verdict> {
    for (let tryCount = 1; ; tryCount++) {
      const verdict = await this.#tryOnce(signal);
      if (verdict.outcome !== "noCache" || tryCount === MAX_TRIES) return verdict;
    }
  }

  /** One audience pins fresh tokens. Another must miss them, as a reader and as a warm-up. */
  async #tryOnce(signal: AbortSignal): Promise<Verdict> {
    const { client, status } = this.#link;
    // An engine always computes a prompt's last token.
    const length = probeLengthOf(status?.blockTokens ?? 0) + 1;
    const tokens = Array.from({ length }, () => randomInt(FIRST_TOKEN, LAST_TOKEN + 1));
    const hits = async (terms: Terms): Promise<boolean> => {
      const end = this.#parts.context.noteOwnWork(length);
      return (await client.warm(tokens, terms, undefined, signal).finally(end)) < length;
    };

    const [audience, stranger] = [randomUUID(), randomUUID()];
    try {
      await hits(this.#warmupFor(audience));
      if (await hits({ partition: stranger })) return LEAKS;
      // A warm-up that borrowed would tell its registrant what another had registered.
      if (await hits(this.#warmupFor(stranger))) return LEAKS;
      const isShared = await hits({ partition: randomUUID(), morePartitions: [audience] });
      return isShared ? { outcome: "isolated", evidence: "counters" } : { outcome: "noCache" };
    } finally {
      await client.release([audience, stranger], signal);
    }
  }

  #warmupFor(partition: string): Terms {
    const allowance = { id: partition, capTokens: this.#link.status?.keptTokens };
    const accounts = [{ id: GPU_ACCOUNT, capTokens: 0 }];
    const owner = { party: partition, accounts, allowance, purgeTags: [], revision: 0 };
    const ttlMs = this.#parts.adapter.entry.probeTimeoutMs;
    return { partition, owner, warmup: { opening: partition, group: partition, ttlMs } };
  }
}
