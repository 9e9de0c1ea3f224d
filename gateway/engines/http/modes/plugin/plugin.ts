import { GatewayError } from "../../../../core/errors.ts";
import { isGrammarKind } from "../../../../isolation/grammars.ts";
import type { Job } from "../../../../isolation/job.ts";
import { holds } from "../../../assessment.ts";
import type { PrefixHolder } from "../../../prefix-holder.ts";
import type { Purge, Sharing, Standing } from "../../../replica.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { Contents } from "../../wire/request/sealed.ts";
import {
  type Assessments,
  type IsolationMode,
  type ModeParts,
  type Probe,
  type Seal,
  type SharingReport,
  shareablePrompts,
  type Unsealed,
} from "../base/mode.ts";
import { succeeds } from "../base/probing.ts";
import { explain } from "../base/trust.ts";
import { assessEviction, findingsOnPrefixes, measurePluginSharing } from "./assessment.ts";
import { PluginLink } from "./link.ts";
import { PrefixPins } from "./prefix-pins.ts";
import { PrefixProbe } from "./prefix-probe.ts";
import { probePlugin } from "./probe.ts";
import { PromptPins } from "./prompt-pins.ts";
import { withTerms } from "./terms.ts";

const SHARED: Sharing = { publicUse: "shared" };

/** Our plugin in the engine finds a request's public part itself, and keeps budgets. It only ever adds to a salt. */
export class PluginMode implements IsolationMode {
  readonly name = "plugin";
  readonly probes: readonly Probe[];
  readonly link: PluginLink;
  readonly pins: PromptPins;
  readonly #parts: ModeParts;
  readonly #prefixProbe: PrefixProbe;
  /** Each run of the plugin has its own. */
  #prefixPins: PrefixPins;
  /** How this round's preparation ended, if it was tried. */
  #preparation: { readonly failure?: string } | undefined;
  /** As the last round left them. */
  #last: { readonly isInUse: boolean; readonly problem?: string } | undefined;

  constructor(parts: ModeParts) {
    this.#parts = parts;
    this.link = new PluginLink(parts);
    this.pins = new PromptPins(parts, this.link);
    this.#prefixProbe = new PrefixProbe(parts, this.link);
    this.#prefixPins = new PrefixPins(parts, this.link, this.#prefixProbe);
    const probe: Probe = {
      mechanism: "plugin",
      hasFallback: true,
      isWanted: () => this.#preparation !== undefined && this.#preparation.failure === undefined,
      run: (_seal, signal, standing) => {
        const subject = { link: this.link, prompt: this.pins.shortestPinned() };
        return probePlugin(parts, subject, signal, standing);
      },
    };
    this.probes = [probe, this.#prefixProbe];
  }

  get isInUse(): boolean {
    return this.link.isPrepared && this.#parts.evidence.holds("plugin");
  }

  /** It answers, and has not failed. If it does fail, the next round prepares markers too. */
  get isExpected(): boolean {
    return this.link.status !== undefined && this.#last?.problem === undefined;
  }

  /** The config asks for what only the plugin gives, or callers have come to rely on it. */
  get isRequired(): boolean {
    const { plugin, budgets } = this.#parts.adapter.entry;
    const { histories, modelName } = this.#parts.context;
    return plugin === "required" || budgets.length > 0 || histories.fencedModels.has(modelName);
  }

  /** Why it is not in use, where it is not. */
  get obstacle(): string {
    if (this.link.status === undefined) return "no kvfence plugin answers there.";
    return `its plugin is unproven: ${this.#last?.problem ?? "that rests on P1."}`;
  }

  get isClosed(): boolean {
    return !this.isInUse && this.isRequired;
  }

  get fencesText(): boolean {
    return this.link.status?.fencesText ?? false;
  }

  get startMark(): string | undefined {
    return this.link.status?.instanceId;
  }

  get pluginUse(): Standing["pluginUse"] {
    return { status: this.isInUse ? this.link.status : undefined };
  }

  get prefixHolder(): PrefixHolder | undefined {
    const isAllowed = this.#parts.adapter.entry.publicMode === "marker";
    const isAble = this.isInUse && this.link.status?.holdsPrefixes === true;
    return isAllowed && isAble && !this.#prefixProbe.hasLeaked ? this.#prefixPins : undefined;
  }

  /** Behind one URL, each of several servers would have its own reserves and registrations. */
  async discover(signal: AbortSignal): Promise<void> {
    if (this.#parts.evidence.isOneServer) await this.#refresh(signal);
    else this.#forgetRun();
  }

  async prepare(signal: AbortSignal): Promise<void> {
    this.#preparation = undefined;
    // A tenant's own prompt must not reach an engine before its salts are known to hold.
    if (this.link.status === undefined || !this.#parts.evidence.holds("chat")) return;
    try {
      await this.link.prepare(signal);
      await this.pins.prepare(signal);
      await this.pins.warm("new", signal);
      this.#preparation = {};
    } catch (error) {
      signal.throwIfAborted();
      this.#preparation = { failure: reasonOf(error) };
    }
  }

  async conclude(signal: AbortSignal): Promise<boolean> {
    const { histories, modelName, log } = this.#parts.context;
    const { isInUse } = this;
    const problem = isInUse ? undefined : this.#problem();
    const before = this.#last;
    this.#last = { isInUse, problem };

    const { fencedModels } = histories;
    const sharing = isInUse ? fencedModels.add(modelName) : fencedModels.recall(modelName);
    const isShared = await succeeds("asking the state store", sharing, log, signal);

    const isNews = before?.isInUse !== isInUse || before.problem !== problem;
    if (isNews && isInUse) {
      log.info({ ...this.link.status }, "the plugin fences this replica");
    } else if (isNews && (this.isRequired || this.link.status)) {
      const advice = this.isRequired ? "It gets no traffic, except under plugin: off." : undefined;
      log.warn({ reason: this.obstacle, advice }, "eviction is not fenced on this replica");
    }
    return isShared && problem === undefined;
  }

  async warm(signal: AbortSignal): Promise<boolean> {
    if (!this.isInUse) return true;
    const { pins } = this;
    const { log } = this.#parts.context;
    if (this.#prefixProbe.hasLeaked) {
      await succeeds("releasing prefixes", this.#prefixPins.releaseAll(signal), log, signal);
    }
    const isWarm = await succeeds("renewing public prompts", pins.warm("all", signal), log, signal);
    return (await succeeds("warming adapters", pins.warmAdapters(signal), log, signal)) && isWarm;
  }

  get needsWarmup(): boolean {
    return this.isInUse && this.pins.hasColdAdapters;
  }

  /** A restart behind a proxy, or a reset of the cache, shows in nothing else. */
  async isLost(signal: AbortSignal): Promise<boolean> {
    // A plugin that is slow to answer may only be busy.
    if (!(this.link.status && (await this.#refresh(signal).catch(() => false)))) return false;
    const { log } = this.#parts.context;
    log.warn("the plugin has gone, or lost its registrations; verifying the replica again");
    return true;
  }

  update(): boolean {
    this.link.reserves.forgetBudgets();
    return this.link.status !== undefined;
  }

  forget(): void {
    this.#forgetRun();
    this.#last = undefined;
  }

  refusalOf(): GatewayError | undefined {
    if (!this.isClosed) return undefined;
    return new GatewayError(
      "isolation_unproven",
      "The model server has not been shown to fence its cache, which this model requires. The " +
        "operator can run kvfence doctor.",
    );
  }

  seal(request: Unsealed): Contents | undefined {
    const { job, probe } = request;
    if (job === undefined) {
      // The plugin keeps a grammar only for a request that has terms.
      const needsTerms = isGrammarKind(probe) && this.fencesText;
      return needsTerms ? withTerms(this.#parts, request, "{}") : undefined;
    }
    const terms = this.isInUse ? this.link.termsFor(job) : undefined;
    if (terms === undefined) return undefined;
    const contents = withTerms(this.#parts, request, terms, this.#sharingOf(job));
    return this.link.status?.ordersByPriority ? { ...contents, takesPriority: true } : contents;
  }

  /** It counts as freed only where the plugin holds all that the replica has cached. */
  async purge(purge: Purge): Promise<number | undefined> {
    const { isInUse, link } = this;
    const freedBlocks = await link.purge(purge);
    return isInUse && !link.status?.hasExternalTier ? freedBlocks : undefined;
  }

  assess(): Assessments {
    const shares = this.isInUse && shareablePrompts(this.#parts).length > 0;
    const { claim, findings } = assessEviction(this, this.#parts.adapter.entry);
    return {
      P2: shares ? { claim: holds("the plugin"), findings: [] } : undefined,
      P3: { claim, findings: [...findings, ...findingsOnPrefixes(this.#parts)] },
    };
  }

  async measureSharing(
    _seal: Seal,
    _isIsolated: boolean,
    signal: AbortSignal,
  ): Promise<SharingReport | undefined> {
    return this.isInUse ? measurePluginSharing(this.#parts, this, signal) : undefined;
  }

  /** True if the plugin has lost what it was given. */
  async #refresh(signal: AbortSignal): Promise<boolean> {
    const isLost = await this.link.refresh(signal);
    if (isLost) this.#forgetPins();
    return isLost;
  }

  #forgetRun(): void {
    this.link.forget();
    this.#forgetPins();
  }

  #forgetPins(): void {
    this.pins.forget();
    this.#prefixPins = new PrefixPins(this.#parts, this.link, this.#prefixProbe);
  }

  #problem(): string | undefined {
    if (this.#preparation === undefined) return undefined;
    const { trust } = this.#parts.evidence;
    const doubt = trust.hasLeaked("plugin") ? "it has leaked." : explain(trust.verdictOf("plugin"));
    return this.#preparation.failure ?? doubt;
  }

  #sharingOf(job: Job): Sharing | undefined {
    const { publicPrompt: prompt, request } = job;
    const { input, adapter } = request;
    const isPinned = prompt && input.kind === "chat" && this.pins.shares(prompt, input, adapter);
    return isPinned || this.#prefixPins.shares(job) ? SHARED : undefined;
  }
}
