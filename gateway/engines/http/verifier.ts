import { isDeepStrictEqual } from "node:util";
import type { Clock } from "../../core/clock.ts";
import type { Logger } from "../../core/log.ts";
import type { PublicPrompt } from "../../isolation/public-prompts.ts";
import type { Mechanism, ServerHistories, ServerHistory } from "../../isolation/server-history.ts";
import type { ReplicaContext } from "../context.ts";
import { Examiner } from "./modes/base/examiner.ts";
import {
  type ProbeEffort,
  probeMechanism,
  takesPrivateTools,
} from "./modes/base/mechanism-probes.ts";
import type { Evidence, SealingRules } from "./modes/base/sealer.ts";
import { explain, Trust } from "./modes/base/trust.ts";
import { CarrierProbes } from "./modes/carriers/probes.ts";
import type { Opening } from "./modes/marker/openings.ts";
import { allOpeningsOf, EMPTY_SURVEY, runSurvey, type Survey } from "./modes/marker/survey.ts";
import { PluginLink } from "./modes/plugin/link.ts";
import { VerificationSchedule } from "./modes/probes/schedule.ts";
import { reasonOf } from "./wire/client/engine-errors.ts";
import type { Adapter } from "./wire/generation/adapter.ts";
import { countRanks, readOccupancy } from "./wire/server/server-facts.ts";
import { prepareServer, type ServerSettings } from "./wire/server/server-settings.ts";
import { UNFILLED_WORDS } from "./wire/server/word-cache.ts";

export const REOPENING_ADVICE =
  "A running gateway keeps it closed until it sees it restart, or is told by kvfence reopen.";

export const MISRENDERING = "its render route and generation made different prompts of one request";
export const MISRENDERING_FIX =
  "Upgrade the engine, and let no proxy change requests on their way. On vLLM, run kvfence's " +
  "plugin, which needs no render route, or add --enable-scale-out.";

/** Keeps one replica's approved openings, probes and warm-ups current, and says what they allow. */
export class Verifier {
  readonly examiner: Examiner;
  readonly plugin: PluginLink;
  readonly carriers: CarrierProbes;
  readonly rules: SealingRules;
  readonly history: ServerHistory;
  /** The prompts that this replica could share, if its template and marker pass. */
  prompts: readonly PublicPrompt[] = [];
  survey: Survey = EMPTY_SURVEY;
  trust: Trust;
  /** Why its URL seems to lead to several servers, if it does. */
  signOfSeveral: string | undefined;
  settings: ServerSettings | undefined;
  /** The fingerprint of its chat template, as of the last health check. */
  template = "";
  /** The first survey, probes and warm-up since the engine came up have ended. */
  isSettled = false;
  /** How many data-parallel ranks its server has. Only the first rank asks. */
  rankCount: number | undefined;
  readonly #adapter: Adapter;
  readonly #effort: ProbeEffort;
  readonly #schedule: VerificationSchedule;
  readonly #clock: Clock;
  readonly #log: Logger;
  #round = new AbortController();
  #pluginProblem: string | undefined;
  #isOneServer = false;
  #knowsRanks = false;
  readonly #rank: number;
  readonly #modelName: string;
  readonly #histories: ServerHistories;

  constructor(adapter: Adapter, context: ReplicaContext, purpose: "service" | "doctor") {
    const isDoctor = purpose === "doctor";
    const { entry, dialect } = adapter;
    const { secret, histories, name, prompts, log } = context;
    const { hasSalt, taggedGrammars } = dialect;
    this.rules = { secret, hasSalt, taggedGrammars, isCacheOff: entry.cache === "none" };
    this.examiner = new Examiner(adapter, this.rules, this.noteDisagreement, context.noteOwnWork);
    this.plugin = new PluginLink(adapter, this.examiner, context, isDoctor);
    this.history = histories.of(name);
    this.trust = new Trust(entry, this.history);
    this.#adapter = adapter;
    this.#rank = context.rank;
    this.#modelName = context.modelName;
    this.#histories = histories;
    this.#effort = { probeWords: dialect.probeWords, isDoctor };
    const probeIntervalMs =
      entry.probeIntervalMs ?? Math.min(dialect.probeIntervalMs, entry.verdictTtlMs / 3);
    this.#schedule = new VerificationSchedule(context.clock, { ...entry, probeIntervalMs });
    this.#clock = context.clock;
    this.#log = log;
    this.carriers = new CarrierProbes(this, context, entry.verify);
    this.#setPrompts(prompts);
  }

  /** Takes up a reloaded config's prompts, and the callers that reserves are made for. */
  update(context: ReplicaContext): void {
    this.#setPrompts(context.prompts);
    this.plugin.update(context);
    if (this.plugin.status !== undefined) this.hurry();
  }

  #setPrompts(prompts: readonly PublicPrompt[]): void {
    const { publicMode, cache } = this.#adapter.entry;
    const shareable = publicMode === "marker" && cache !== "none" ? prompts : [];
    if (!isDeepStrictEqual(shareable, this.prompts)) this.hurry();
    this.prompts = shareable;
  }

  /** With no salt, even a request on no public prompt enters a namespace that others use. */
  get marksEveryRequest(): boolean {
    return !this.rules.hasSalt && !this.rules.isCacheOff;
  }

  get needsOpenings(): boolean {
    return this.marksEveryRequest || this.prompts.length > 0;
  }

  get usesPlugin(): boolean {
    return this.plugin.isPrepared && this.trust.holds("plugin", this.#clock.nowMs());
  }

  /** The config asks for what only the plugin gives, or callers have come to rely on it. */
  get needsPlugin(): boolean {
    const { plugin, budgets } = this.#adapter.entry;
    const hasHadIt = this.plugin.isWanted && this.#histories.fencedModels.has(this.#modelName);
    return plugin === "required" || budgets.length > 0 || hasHadIt;
  }

  /** Why the plugin is not in use, where it is not. */
  get pluginObstacle(): string {
    if (this.plugin.status === undefined) return "no kvfence plugin answers there.";
    return `its plugin is unproven: ${this.#pluginProblem ?? "that rests on P1."}`;
  }

  /** Its render route has been seen to make another prompt than generation does. */
  get misrenders(): boolean {
    return this.history.misrendersUnder === this.template || this.trust.hasLeaked("publicTools");
  }

  /** The gateway's own requests need no proof, so they can go on when callers' markers have stopped. */
  evidence(whose: "callers" | "own" = "callers"): Evidence {
    const nowMs = this.#clock.nowMs();
    // One server's rendering proves nothing about another's.
    const isTrusted = this.#isOneServer && (whose === "own" || !this.misrenders);
    return {
      survey: isTrusted ? this.survey : { ...EMPTY_SURVEY, rules: this.survey.rules },
      canSharePublic: isTrusted && this.trust.holds("public", nowMs),
      canShareWithTools: this.trust.holds("publicTools", nowMs),
      canSkipCache: this.marksEveryRequest && this.trust.holds("uncached", nowMs),
      failsWhenBusy: whose === "own",
      nowMs,
    };
  }

  /** `template` is the one under which the request was rendered. */
  readonly noteDisagreement = (template = this.template): void => {
    if (template !== this.template || this.misrenders) return;
    this.history.misrendersUnder = template;
    this.#log.error({ advice: MISRENDERING_FIX }, `markers have stopped: ${MISRENDERING}`);
  };

  /** For an engine that has been down or replaced. Only a leak is held against it still. */
  forgetAll(): void {
    this.#forget();
    this.stop();
  }

  hurry(): void {
    this.#schedule.hurry();
  }

  warmSoon(): void {
    this.#schedule.warmSoon();
  }

  /** Abandons the round in progress, whose findings may be about an engine that is gone. */
  stop(): void {
    this.#round.abort();
  }

  /** Aborts when what is being found may be about an engine that is gone. */
  get signal(): AbortSignal {
    return this.#round.signal;
  }

  async runWhatIsDue(): Promise<void> {
    if (this.signal.aborted) this.#round = new AbortController();
    const { signal } = this;
    if (this.trust.isStale) this.#forget();
    try {
      if (this.#schedule.takeRound()) this.#schedule.noteRound(await this.#verify(signal));
      if (this.#schedule.isWarmupDue) this.#schedule.noteWarmup(await this.#warmAll(signal));
      signal.throwIfAborted();
      this.isSettled = true;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  #forget(): void {
    this.trust = new Trust(this.#adapter.entry, this.history);
    this.survey = EMPTY_SURVEY;
    this.isSettled = false;
    this.#isOneServer = false;
    this.#knowsRanks = false;
    this.settings = undefined;
    this.carriers.forget();
    this.#schedule.startOver();
    this.plugin.forget();
    this.#pluginProblem = undefined;
    this.#adapter.renderer.forgetSpellings();
  }

  /** False if it is worth trying again soon. */
  async #verify(signal: AbortSignal): Promise<boolean> {
    const knowsServer = await this.#tried("identifying the server", signal, () =>
      this.#identify(signal),
    );
    // A server that has gained ranks fails the probe, since its requests now take turns among them.
    if (!this.#knowsRanks || this.trust.resultOf("chat")?.outcome === "unclear") {
      this.#knowsRanks = await this.#tried("counting ranks", signal, () =>
        this.#countRanks(signal),
      );
    }
    const knowsPlugin = await this.#tried("looking for the plugin", signal, () =>
      this.#findPlugin(signal),
    );
    if (this.settings === undefined) {
      const isRead = await this.#tried("reading its settings", signal, () => this.#prime(signal));
      if (!isRead) return false;
    }
    const knowsTemplate = await this.#tried("surveying the chat template", signal, () =>
      this.#renewSurvey(signal),
    );
    await this.#warm(({ warmUntilMs }) => warmUntilMs === 0, signal);

    let isConclusive = knowsServer && this.#knowsRanks && knowsPlugin && knowsTemplate;
    for (const mechanism of this.#mechanisms()) {
      const isSettled = await this.probe(mechanism, signal);
      // Many servers have no text route, so that probe alone does not hurry the next round.
      isConclusive &&= isSettled || mechanism === "text";
    }
    const knowsFence = await this.#verifyPlugin(signal);
    this.carriers.renew();
    return knowsFence && isConclusive;
  }

  async #prime(signal: AbortSignal): Promise<void> {
    this.settings = await prepareServer(this.#adapter, !!this.plugin.status?.fencesText, signal);
    const { openCache, mayKeepWords } = this.settings;
    if (openCache) this.#log.error(openCache, "the replica gets no private text");
    if (mayKeepWords) this.#log.warn(UNFILLED_WORDS, "the tokenizer's cache is not filled");
  }

  /** Behind one URL, each of several servers would have its own reserves and registrations. */
  async #findPlugin(signal: AbortSignal): Promise<void> {
    if (this.plugin.isWanted && this.#isOneServer) await this.plugin.refresh(signal);
    else this.plugin.forget();
  }

  /** False if it is worth trying again soon. The next round then prepares markers too. */
  async #verifyPlugin(signal: AbortSignal): Promise<boolean> {
    const { plugin, trust } = this;
    const { entry } = this.#adapter;
    const [wasInUse, problemBefore] = [this.usesPlugin, this.#pluginProblem];
    let problem: string | undefined;
    // A tenant's own prompt must not reach an engine before its salts are known to hold.
    if (plugin.status !== undefined && trust.holds("chat", this.#clock.nowMs())) {
      try {
        await plugin.prepare(this.prompts, this.survey.rules, signal);
        await plugin.warm("new", signal);
        if (entry.verify) await this.probe("plugin", signal);
        problem = trust.hasLeaked("plugin") ? "it has leaked." : explain(trust.resultOf("plugin"));
      } catch (error) {
        signal.throwIfAborted();
        problem = reasonOf(error);
      }
    }
    this.#pluginProblem = this.usesPlugin ? undefined : problem;
    const { fencedModels } = this.#histories;
    const sharing = (): Promise<void> =>
      this.usesPlugin ? fencedModels.add(this.#modelName) : fencedModels.recall(this.#modelName);
    const isShared =
      !plugin.isWanted || (await this.#tried("asking the state store", signal, sharing));

    const isMissed = this.needsPlugin || plugin.status;
    if (this.usesPlugin) {
      if (!wasInUse) this.#log.info({ ...plugin.status }, "the plugin fences this replica");
    } else if (isMissed && (!this.isSettled || wasInUse || problem !== problemBefore)) {
      const advice = this.needsPlugin ? "It gets no traffic, except under plugin: off." : undefined;
      this.#log.warn(
        { reason: this.pluginObstacle, advice },
        "eviction is not fenced on this replica",
      );
    }
    return isShared && this.#pluginProblem === undefined;
  }

  async #identify(signal: AbortSignal): Promise<void> {
    const isThorough = !this.#isOneServer;
    const occupancy = await readOccupancy(this.#adapter, isThorough, signal);
    if (occupancy.isSeveral && this.signOfSeveral === undefined) {
      this.#log.error(
        { sign: occupancy.sign },
        "the URL leads to several servers, so isolation is not proved; list each one's own URL",
      );
    }
    this.signOfSeveral = occupancy.isSeveral ? occupancy.sign : undefined;
    if (!occupancy.isSeveral) this.history.noteProcess(occupancy.process);
    if (this.trust.isStale) this.#forget();
    this.#isOneServer = !occupancy.isSeveral;
  }

  async #countRanks(signal: AbortSignal): Promise<void> {
    if (this.#rank > 0) return;
    this.rankCount = await countRanks(this.#adapter, signal);
    this.#adapter.client.rank = this.rankCount > 1 ? 0 : undefined;
  }

  /** An opening that has not changed stays warm. One with a new date starts cold. */
  async #renewSurvey(signal: AbortSignal): Promise<void> {
    const { renderer } = this.#adapter;
    await renderer.discover(signal);
    const needsTemplateOpenings = this.marksEveryRequest;
    const expectsPlugin = this.plugin.status !== undefined && this.#pluginProblem === undefined;
    const prompts = expectsPlugin ? [] : this.prompts;
    const survey = await runSurvey(
      renderer,
      { ...this.rules, prompts, needsTemplateOpenings },
      signal,
    );
    signal.throwIfAborted();

    const keyOf = ({ prompt, rendering }: Opening): string =>
      JSON.stringify([prompt?.tenant, rendering]);
    const earlier = new Map(allOpeningsOf(this.survey).map((opening) => [keyOf(opening), opening]));
    for (const opening of allOpeningsOf(survey)) {
      opening.warmUntilMs = earlier.get(keyOf(opening))?.warmUntilMs ?? 0;
    }
    if (takesPrivateTools(survey) && !takesPrivateTools(this.survey)) {
      this.trust.withdraw("publicTools");
    }
    this.survey = survey;
  }

  #mechanisms(): Mechanism[] {
    if (!this.#adapter.entry.verify) return [];
    const mechanisms: Mechanism[] = this.marksEveryRequest ? ["chat"] : ["chat", "text"];
    if (allOpeningsOf(this.survey).some(({ prompt }) => prompt)) mechanisms.push("public");
    if (this.marksEveryRequest) mechanisms.push("uncached");
    // Last, since it may rest on leaving the cache out.
    return [...mechanisms, "system"];
  }

  /** False if it is worth trying again soon. */
  async probe(mechanism: Mechanism, signal: AbortSignal): Promise<boolean> {
    const { trust } = this;
    const result = await (mechanism === "plugin"
      ? this.plugin.probe(this.history.hasEverLeaked, signal)
      : probeMechanism(mechanism, this, this.#effort, signal));
    if (trust !== this.trust) return false;
    signal.throwIfAborted();
    if (result.outcome !== this.trust.resultOf(mechanism)?.outcome) {
      const level =
        result.outcome === "isolated" ? "info" : result.outcome === "leaks" ? "error" : "warn";
      const advice = result.outcome === "leaks" ? REOPENING_ADVICE : undefined;
      this.#log[level]({ mechanism, ...result, advice }, "the isolation probe has a new result");
    }
    this.trust.record(mechanism, result, this.#clock.nowMs());
    if (this.trust.leaks || this.trust.hasLeaked(mechanism)) return true;
    return this.trust.holds(mechanism, this.#clock.nowMs()) && result.outcome !== "failed";
  }

  async #warmAll(signal: AbortSignal): Promise<boolean> {
    const isPinned =
      !this.usesPlugin ||
      (await this.#tried("renewing public prompts", signal, () => this.plugin.warm("all", signal)));
    return (await this.#warm(() => true, signal)) && isPinned;
  }

  /** Shortest first, since llama.cpp may cut a longer one's copy down to make a shorter one's. */
  async #warm(isWanted: (opening: Opening) => boolean, signal: AbortSignal): Promise<boolean> {
    const { survey, trust } = this;
    const { verdictTtlMs, warmIntervalMs } = this.#adapter.entry;
    // A tenant's own prompt must not reach an engine before its namespaces are known to hold.
    const mayBeSent = ({ prompt }: Opening): boolean =>
      prompt === undefined || trust.holds("public", this.#clock.nowMs());
    const openings = allOpeningsOf(survey).filter((each) => isWanted(each) && mayBeSent(each));

    let isWarm = true;
    for (const opening of openings.sort((left, right) => left.tokenCount - right.tokenCount)) {
      const task = `warming ${opening.prompt?.name ?? "the template's opening"}`;
      if (await this.#tried(task, signal, () => this.examiner.warm(opening, survey, signal))) {
        // A warm-up that fails later, as under load, does not send every caller back to a cold copy.
        opening.warmUntilMs = this.#clock.nowMs() + warmIntervalMs + verdictTtlMs;
      } else {
        isWarm = false;
      }
    }
    return isWarm;
  }

  async #tried(task: string, signal: AbortSignal, run: () => Promise<void>): Promise<boolean> {
    try {
      await run();
      return true;
    } catch (error) {
      signal.throwIfAborted();
      this.#log.warn({ task, reason: reasonOf(error) }, "a check of the replica did not finish");
      return false;
    }
  }
}
