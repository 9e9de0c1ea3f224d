import { LRUCache } from "lru-cache";
import { deploymentTagOf } from "../../../../../kvcache/purge.ts";
import type { Budgets } from "../../../../isolation/budgets.ts";
import type { Job } from "../../../../isolation/job.ts";
import { keyedTags, ownerOf, prefixOwnerOf } from "../../../../isolation/ownership.ts";
import type { Registrant } from "../../../../isolation/prefixes/prefix.ts";
import { REGISTRATION_GRACE_MS } from "../../../../isolation/public-prompts.ts";
import { notReady, type Purge } from "../../../replica.ts";
import { type PluginDialect, pluginDialectOf } from "../../wire/request/plugin-dialects.ts";
import type { ModeParts } from "../base/mode.ts";
import { PluginClient, type PluginStatus, type Terms } from "./client.ts";
import { overdraftOf, privateTokensOf, Reserves } from "./reserves.ts";
import { partitionsOf } from "./terms.ts";

/** About 1 MB. */
const MAX_KNOWN_TERMS = 1024;

/** One replica's connection to one run of our plugin: its status, its reserves, terms and purges. */
export class PluginLink {
  /** As last read. Absent where the server has no plugin. */
  status: PluginStatus | undefined;
  readonly client: PluginClient;
  readonly dialect: PluginDialect;
  readonly reserves: Reserves;
  readonly #parts: ModeParts;
  readonly #deploymentTag: string;
  /** An owner takes a dozen hashes. These hold only under `#budgets`. */
  readonly #knownTerms = new LRUCache<string, string>({ max: MAX_KNOWN_TERMS });
  /** Those whose reserves this run has been given. */
  #budgets: Budgets | undefined;

  constructor(parts: ModeParts) {
    this.#parts = parts;
    this.client = new PluginClient(parts.adapter.entry, parts.adapter.client);
    this.dialect = pluginDialectOf(parts.adapter.entry);
    this.reserves = new Reserves(parts, this.client);
    this.#deploymentTag = deploymentTagOf(parts.context.secret);
  }

  get isPrepared(): boolean {
    return this.#budgets !== undefined;
  }

  /** For how long the plugin is to keep what is warmed or renewed now. */
  get pinTtlMs(): number {
    const { warmIntervalMs, probeTimeoutMs } = this.#parts.adapter.entry;
    return this.#parts.context.isDoctor ? probeTimeoutMs : warmIntervalMs + REGISTRATION_GRACE_MS;
  }

  forget(): void {
    this.status = undefined;
    this.#budgets = undefined;
  }

  /** Reads the status again. True if a plugin that we knew has gone, or has lost what it was given. */
  async refresh(signal: AbortSignal): Promise<boolean> {
    const status = await this.client.status(signal);
    signal.throwIfAborted();
    const isLost = this.status !== undefined && this.status.instanceId !== status?.instanceId;
    if (isLost) this.forget();
    this.status = status;
    return isLost;
  }

  /** False if the plugin has started afresh meanwhile, which is left for the next health check to find. */
  async rereadStatus(signal: AbortSignal): Promise<boolean> {
    const status = await this.client.status(signal);
    signal.throwIfAborted();
    if (status?.instanceId !== this.status?.instanceId) return false;
    this.status = status;
    return true;
  }

  /** Sets the reserves and floors. */
  async prepare(signal: AbortSignal): Promise<void> {
    const { status } = this;
    if (status === undefined) return;
    const budgets = await this.reserves.budgets();
    const overdraft = overdraftOf(budgets, status);
    if (overdraft) {
      this.#budgets = undefined;
      throw overdraft;
    }
    await this.reserves.set(budgets, status, signal);
    signal.throwIfAborted();
    if (budgets !== this.#budgets) this.#knownTerms.clear();
    this.#budgets = budgets;
  }

  /** For after the operator's text has taken or left some room. */
  async resetFloors(signal: AbortSignal): Promise<void> {
    if (this.#budgets && this.status) await this.reserves.set(this.#budgets, this.status, signal);
  }

  /** Runs `pin` with the floors' room too, since the operator's text comes before them. */
  async withoutFloors(pin: () => Promise<unknown>, signal: AbortSignal): Promise<void> {
    if (!this.#budgets || !this.status) return;
    await this.reserves.liftFloors(this.#budgets, this.status, signal);
    try {
      await pin();
    } finally {
      // No tenant may be left without its floor because a warm-up was given up.
      await this.resetFloors(new AbortController().signal);
    }
  }

  termsFor(job: Job): string | undefined {
    if (this.status === undefined || this.#budgets === undefined) return undefined;
    const { publicPrompt, audiences } = job.readable;
    // A plugin from before prefixes reads only the first partition.
    const terms = partitionsOf(publicPrompt?.audience, audiences, job.request.adapter);
    if (job.resolved.scope === "request") return JSON.stringify(terms);

    // A domain decides all that an owner says of its caller.
    const privateTokens = privateTokensOf(this.status);
    const key = `${job.resolved.domain} ${privateTokens} ${terms.partition} ${terms.morePartitions}`;
    const known = this.#knownTerms.get(key);
    if (known !== undefined) return known;

    const isPadded = job.spec.padding !== undefined;
    const owner = ownerOf(job, this.#parts.context.secret, this.#budgets, privateTokens);
    owner.purgeTags.push(this.#deploymentTag);
    // A short load can take more steps than a miss, and a late reply would confirm a guess.
    const skipsTier = this.status.tier && isPadded ? true : undefined;
    const text = JSON.stringify({ ...terms, owner, skipsTier });
    // A padded domain's are worked out each time, so that their speed shows no earlier caller.
    if (!isPadded) this.#knownTerms.set(key, text);
    return text;
  }

  ownerFor(registrant: Registrant): Terms["owner"] {
    if (this.status === undefined || this.#budgets === undefined) throw notReady();
    const { secret } = this.#parts.context;
    const owner = prefixOwnerOf(registrant, secret, this.#budgets, privateTokensOf(this.status));
    owner.purgeTags.push(this.#deploymentTag);
    return owner;
  }

  /** Resolves with the number of blocks freed, if there is a plugin to free them. */
  async purge({ tenant, tags, revision }: Purge): Promise<number | undefined> {
    if (this.status === undefined) return undefined;
    const { signal } = new AbortController();
    return this.client.purge(keyedTags(this.#parts.context.secret, tenant, tags), revision, signal);
  }

  /** A model's last block or two can be beyond pinning, as with a drafter. */
  isWhole(pinnedTokens: number, wantedTokens: number): boolean {
    return pinnedTokens > 0 && pinnedTokens >= wantedTokens - 2 * (this.status?.blockTokens ?? 0);
  }
}
