import { z } from "zod";
import { deploymentTagOf } from "../../../../../kvcache/purge.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { type ChatInput, hasImages } from "../../../../core/request.ts";
import {
  Budgets,
  budgetedCallers,
  type Floors,
  floorShortage,
} from "../../../../isolation/budgets.ts";
import type { Job } from "../../../../isolation/job.ts";
import { keyedTags, ownerOf } from "../../../../isolation/ownership.ts";
import { type PublicPrompt, REGISTRATION_GRACE_MS } from "../../../../isolation/public-prompts.ts";
import type { Purge } from "../../../replica.ts";
import { reasonOf, StatusError } from "../../wire/client/engine-errors.ts";
import { type PluginDialect, pluginDialectOf } from "../../wire/request/plugin-dialects.ts";
import { NO_RULES, type TemplateRules } from "../../wire/request/template-rules.ts";
import { type ModeParts, shareablePrompts } from "../base/mode.ts";
import { copyFor, idUnder, MAX_PUBLIC_SHARE_WITH_ADAPTERS, type Pinnable } from "./adapters.ts";
import { PluginClient, type PluginStatus, type Terms } from "./client.ts";
import { findOpenings, formOf, type PromptOpenings, type TokenOpening } from "./openings.ts";

const ID_LIST = z.array(z.string());

/** What the gateway has given to one run of the plugin. */
interface Preparation {
  readonly budgets: Budgets;
  readonly rules: TemplateRules;
  /** By partition. */
  readonly prompts: ReadonlyMap<string, PromptOpenings>;
}

/** One replica's dealings with our plugin: reserves, public prompts, terms and purges. */
export class PluginLink {
  /** As last read. Absent where the server has no plugin. */
  status: PluginStatus | undefined;
  /** As last worked out. Absent where there is only one tenant. */
  floors: Floors | undefined;
  readonly client: PluginClient;
  readonly dialect: PluginDialect;
  readonly #parts: ModeParts;
  readonly #deploymentTag: string;
  #budgets: Promise<Budgets> | undefined;
  #preparation: Preparation | undefined;
  #pinnedTokens: ReadonlyMap<string, number> = new Map();
  /** The plugin's count of loads when the adapters were last warmed. */
  #warmedAdapterLoads: number | undefined;
  readonly #unsharedAdapters = new Set<string>();

  constructor(parts: ModeParts) {
    this.#parts = parts;
    this.client = new PluginClient(parts.adapter.entry, parts.adapter.client);
    this.dialect = pluginDialectOf(parts.adapter.entry);
    this.#deploymentTag = deploymentTagOf(parts.context.secret);
  }

  get isPrepared(): boolean {
    return this.#preparation !== undefined;
  }

  /** The plugin drops an adapter's prompts when that is loaded again. */
  get hasColdAdapters(): boolean {
    return this.#adapters.length > 0 && this.status?.adapterLoads !== this.#warmedAdapterLoads;
  }

  /** For a reload, which may have changed the callers that reserves are made for. */
  forgetBudgets(): void {
    this.#budgets = undefined;
  }

  forget(): void {
    this.status = undefined;
    this.#preparation = undefined;
    this.#pinnedTokens = new Map();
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

  /** Sets the reserves and floors, and finds what to register. */
  async prepare(signal: AbortSignal): Promise<void> {
    if (this.status === undefined) return;
    const { status } = this;
    const { blockTokens, checkpoint, keptTokens } = status;
    const { adapter, context } = this.#parts;
    const { entry, renderer } = adapter;
    this.#budgets ??= Budgets.of(context.secret, entry.budgets, budgetedCallers(context));
    const budgets = await this.#budgets;
    const reservedTokens = budgets.reservedTokens(blockTokens, checkpoint);
    if (reservedTokens > keptTokens) {
      this.#preparation = undefined;
      const message = `the reserves add up to ${reservedTokens} tokens, and it keeps ${keptTokens}. Lower them, or raise ${roomSettingOf(status)}.`;
      throw new GatewayError("isolation_unproven", message);
    }
    await this.#reserve(budgets, status, signal);

    const { rules } = this.#parts.evidence;
    const prompts = shareablePrompts(this.#parts);
    const found = await findOpenings(prompts, { renderer, rules, blockTokens }, signal);
    signal.throwIfAborted();
    const byPartition = new Map(found.map((each) => [each.prompt.partition, each]));
    this.#preparation = { budgets, rules, prompts: byPartition };
  }

  /** Pins the openings that are new, or pins and renews them all. */
  async warm(which: "new" | "all", signal: AbortSignal): Promise<void> {
    const wanted = this.#pinnables().filter(
      ({ opening }) => which === "all" || !this.#pinnedTokens.has(opening.id),
    );
    const [before, budgets] = [this.status, this.#preparation?.budgets];
    if (wanted.length === 0 || before === undefined || budgets === undefined) return;
    const cutShort = await this.#pin(wanted, "beside the floors", signal);
    const needsFloorsRoom = which === "new" && cutShort.length > 0 && !this.#parts.context.isDoctor;
    if (needsFloorsRoom) {
      const { reserves } = await budgets.reservation({
        tokens: 0,
        blockTokens: before.blockTokens,
        checkpoint: before.checkpoint,
      });
      await this.client.setReserves(reserves, signal);
      await this.#pin(cutShort, "before the floors", signal);
    }
    const { status } = this;
    if (status && (needsFloorsRoom || status.publicTokens !== before.publicTokens)) {
      await this.#reserve(budgets, status, signal);
    }

    for (const { prompt, opening } of which === "new" ? wanted : []) {
      if (this.isWhole(opening)) continue;
      const pinned = this.#pinnedTokens.get(opening.id) ?? 0;
      this.#parts.context.log.warn(
        { prompt: prompt.name, pinned, wanted: opening.tokens.length },
        `a public prompt does not fit; raise KVFENCE_KEPT_SHARE, or lower ${this.dialect.contextFlag}`,
      );
    }
  }

  /** Pins and renews each adapter's copies. They come after the base model's, and take no floor's room. */
  async warmAdapters(signal: AbortSignal): Promise<void> {
    const [before, budgets] = [this.status, this.#preparation?.budgets];
    this.#warmedAdapterLoads = before?.adapterLoads;
    if (this.#adapters.length === 0 || before === undefined || budgets === undefined) return;
    if (!(await this.#readPins(signal))) return;
    const warmAll = async (): Promise<[]> => {
      for (const adapter of this.#adapters) await this.#warmAdapter(adapter, signal);
      return [];
    };
    const subject = [this.#adapters, before.adapterLoads];
    await this.#warmOnce(subject, this.#pinnables(), warmAll, signal);
    if (!(await this.#readPins(signal))) return;
    if (this.status) await this.#reserve(budgets, this.status, signal);
  }

  shortestPinned(): PublicPrompt | undefined {
    return [...(this.#preparation?.prompts.values() ?? [])]
      .filter(({ openings }) => openings[0] && this.isWhole(openings[0]))
      .map(({ prompt }) => prompt)
      .sort((left, right) => left.text.length - right.text.length)[0];
  }

  openingsOf({ partition }: PublicPrompt): readonly TokenOpening[] {
    return this.#preparation?.prompts.get(partition)?.openings ?? [];
  }

  /** A model's last block or two can be beyond pinning, as with a drafter. */
  isWhole({ id, tokens }: TokenOpening): boolean {
    const pinned = this.#pinnedTokens.get(id) ?? 0;
    return pinned > 0 && pinned >= tokens.length - 2 * (this.status?.blockTokens ?? 0);
  }

  /** Whether the template puts the pinned text of this prompt before all that is private here. */
  shares(prompt: PublicPrompt, input: ChatInput, adapter?: string): boolean {
    const { prompts, rules = NO_RULES } = this.#preparation ?? {};
    const opening = prompts?.get(prompt.partition)?.byForm.get(formOf(prompt, input, rules));
    if (opening === undefined || hasImages(input)) return false;
    return (this.#pinnedTokens.get(idUnder(adapter, opening.id)) ?? 0) > 0;
  }

  termsFor(job: Job): string | undefined {
    if (this.status === undefined || this.#preparation === undefined) return undefined;
    const { publicPrompt: prompt, request } = job;
    const terms: Terms = { partition: prompt && idUnder(request.adapter, prompt.partition) };
    if (job.resolved.scope === "request") return JSON.stringify(terms);

    const { secret } = this.#parts.context;
    const owner = ownerOf(job, secret, this.#preparation.budgets, privateTokensOf(this.status));
    owner.purgeTags.push(this.#deploymentTag);
    // A short load can take more steps than a miss, and a late reply would confirm a guess.
    const skipsTier = this.status.tier && job.spec.padding !== undefined ? true : undefined;
    return JSON.stringify({ ...terms, owner, skipsTier });
  }

  /** Resolves with the number of blocks freed, if there is a plugin to free them. */
  async purge({ tenant, tags, revision }: Purge): Promise<number | undefined> {
    if (this.status === undefined) return undefined;
    const { signal } = new AbortController();
    return this.client.purge(keyedTags(this.#parts.context.secret, tenant, tags), revision, signal);
  }

  /** `doctor` takes no room for them on a server that is in service. */
  get #adapters(): readonly string[] {
    const { adapters = [], isDoctor } = this.#parts.context;
    return this.status?.adapterLoads === undefined || isDoctor ? [] : adapters;
  }

  /** Shortest first, so that a small cache holds as many as it can. */
  #pinnables(): Pinnable[] {
    return [...(this.#preparation?.prompts.values() ?? [])]
      .flatMap(({ prompt, openings }) => openings.map((opening) => ({ prompt, opening })))
      .sort((left, right) => left.opening.tokens.length - right.opening.tokens.length);
  }

  async #warmAdapter(adapter: string, signal: AbortSignal): Promise<void> {
    let reason: string | undefined;
    for (const copy of this.#pinnables().map((each) => copyFor(adapter, each))) {
      const { publicTokens = 0, keptTokens = 0, pinnableTokens = keptTokens } = this.status ?? {};
      const isNew = !this.#pinnedTokens.has(copy.opening.id);
      const roomTokens = MAX_PUBLIC_SHARE_WITH_ADAPTERS * pinnableTokens - publicTokens;
      if (isNew && copy.opening.tokens.length > roomTokens) {
        reason = "public prompts would fill over half of the kept share; raise KVFENCE_KEPT_SHARE";
        continue;
      }
      const refusal = await this.#warmOne(copy, signal);
      reason = refusal ?? reason;
      // The adapter is not loaded, or this opening and all after it are too long.
      if (refusal !== undefined) break;
      if (isNew && !(await this.#readPins(signal))) return;
    }
    if (reason === undefined) this.#unsharedAdapters.delete(adapter);
    if (reason === undefined || this.#unsharedAdapters.has(adapter)) return;
    this.#unsharedAdapters.add(adapter);
    this.#parts.context.log.warn({ adapter, reason }, "an adapter does not share every prompt");
  }

  /** The floors follow all that the plugin has pinned, so gateways with other prompts agree on them. */
  async #reserve(budgets: Budgets, status: PluginStatus, signal: AbortSignal): Promise<void> {
    const { blockTokens, checkpoint } = status;
    const room = { tokens: privateTokensOf(status), blockTokens, checkpoint };
    const { reserves, floors } = await budgets.reservation(room);
    if (!this.#parts.context.isDoctor) await this.client.setReserves(reserves, signal);
    const shortage = floorShortage(floors);
    if (shortage && !floorShortage(this.floors)) {
      this.#parts.context.log.warn(`${shortage}; raise ${roomSettingOf(status)}`);
    }
    this.floors = floors;
  }

  /** Resolves with those that the model took, and that found too little room. */
  async #pin(wanted: readonly Pinnable[], stage: string, signal: AbortSignal): Promise<Pinnable[]> {
    const pinAll = async (): Promise<string[]> => {
      const refused: string[] = [];
      for (const each of wanted) {
        const reason = await this.#warmOne(each, signal);
        if (reason === undefined) continue;
        refused.push(each.opening.id);
        const facts = { prompt: each.prompt.name, reason };
        this.#parts.context.log.warn(facts, "a public prompt is not shared");
      }
      return refused;
    };
    const refused = await this.#warmOnce(stage, wanted, pinAll, signal);
    if (!(await this.#readPins(signal))) return [];
    return wanted.filter(({ opening }) => !refused.includes(opening.id) && !this.isWhole(opening));
  }

  /** One gateway pins for all. `run` resolves with the ids of the openings that the model refused. */
  async #warmOnce(
    purpose: unknown,
    wanted: readonly Pinnable[],
    run: () => Promise<string[]>,
    signal: AbortSignal,
  ): Promise<string[]> {
    const { adapter, checks } = this.#parts;
    const subject = ["pins", purpose, wanted.map(({ opening }) => opening.id)];
    const lifetimeMsOf = (): number => adapter.entry.warmIntervalMs;
    return (await checks.warm({ subject, schema: ID_LIST, lifetimeMsOf, run }, signal)).value;
  }

  /** False if the plugin has started afresh meanwhile, which is left for the next health check to find. */
  async #readPins(signal: AbortSignal): Promise<boolean> {
    const pinnedTokens = await this.client.pinnedTokens(signal);
    const status = await this.client.status(signal);
    signal.throwIfAborted();
    if (status?.instanceId !== this.status?.instanceId) return false;
    this.status = status;
    this.#pinnedTokens = pinnedTokens;
    return true;
  }

  /** Resolves with the reason if the model refuses it. */
  async #warmOne(
    { prompt, opening, adapter }: Pinnable,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { warmIntervalMs, probeTimeoutMs } = this.#parts.adapter.entry;
    const ttlMs = this.#parts.context.isDoctor
      ? probeTimeoutMs
      : warmIntervalMs + REGISTRATION_GRACE_MS;
    const partition = idUnder(adapter, prompt.partition);
    const terms = { partition, warmup: { opening: opening.id, ttlMs } };
    try {
      const computedTokens = await this.client.warm(opening.tokens, terms, adapter, signal);
      this.#parts.traffic.warmupTokens += computedTokens;
      return undefined;
    } catch (error) {
      // A prompt that this model cannot take stays private text, which is the safer mode.
      if (!(error instanceof StatusError && error.isRefusal)) throw error;
      return reasonOf(error);
    }
  }
}

/** What gives floors and reserves more room. Public prompts stay on the GPU, whatever the tier holds. */
export function roomSettingOf({ tier }: PluginStatus): string {
  return tier ? "--kv-offloading-size" : "KVFENCE_KEPT_SHARE";
}

function privateTokensOf({ keptTokens, publicTokens }: PluginStatus): number {
  return Math.max(0, keptTokens - publicTokens);
}
