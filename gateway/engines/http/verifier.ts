import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import { WORK_LIFETIME_MS } from "../../state/shared-work.ts";
import type { ReplicaContext } from "../context.ts";
import { Evidence } from "./modes/base/evidence.ts";
import {
  type Input,
  type IsolationMode,
  type ModeParts,
  type Probe,
  type Seal,
  shareablePrompts,
} from "./modes/base/mode.ts";
import { OwnTraffic } from "./modes/base/own-traffic.ts";
import { succeeds } from "./modes/base/probing.ts";
import { sealerOf } from "./modes/base/sealer.ts";
import { SharedChecks } from "./modes/base/shared-checks.ts";
import { learnTemplate } from "./modes/base/template.ts";
import { REOPENING_ADVICE } from "./modes/base/trust.ts";
import { VerdictSource } from "./modes/base/verdict-source.ts";
import { CarrierGate } from "./modes/carriers/gate.ts";
import { CarrierProbes } from "./modes/carriers/probes.ts";
import { VerificationSchedule } from "./modes/probes/schedule.ts";
import type { Adapter } from "./wire/generation/adapter.ts";
import { PLAIN_CHAT } from "./wire/request/own-requests.ts";
import type { Fingerprint } from "./wire/server/fingerprint.ts";
import { findMisnaming, type Misnaming } from "./wire/server/served-models.ts";
import { countRanks, readContextTokens, readOccupancy } from "./wire/server/server-facts.ts";
import { prepareServer } from "./wire/server/server-settings.ts";
import { fillWordCache, UNFILLED_WORDS } from "./wire/server/word-cache.ts";

export type ChooseModes = (parts: ModeParts) => readonly IsolationMode[];

/** Identifies one replica's server, and keeps its modes prepared, probed and warm. */
export class Verifier implements ModeParts {
  readonly adapter: Adapter;
  readonly evidence: Evidence;
  readonly traffic: OwnTraffic;
  readonly checks: SharedChecks;
  readonly modes: readonly IsolationMode[];
  readonly seal: Seal;
  readonly carriers: CarrierProbes;
  readonly gate: CarrierGate;
  readonly schedule: VerificationSchedule;
  context: ReplicaContext;
  /** The first round and warm-up since the engine came up have ended. */
  isSettled = false;
  /** How many data-parallel ranks its server has. Only the first rank asks. */
  rankCount: number | undefined;
  /** Set while the server has no model of the name that it is asked for. */
  misnaming: Misnaming | undefined;
  readonly #verdicts: VerdictSource;
  #knowsRanks = false;
  #round = new AbortController();

  constructor(adapter: Adapter, context: ReplicaContext, chooseModes: ChooseModes) {
    const { entry, dialect } = adapter;
    const { clock, histories, name } = context;
    const probeIntervalMs =
      entry.probeIntervalMs ?? Math.min(dialect.probeIntervalMs, entry.verdictTtlMs / 3);
    this.adapter = adapter;
    this.context = context;
    this.evidence = new Evidence(entry, histories.of(name), clock);
    this.traffic = new OwnTraffic(adapter, context.noteOwnWork);
    this.schedule = new VerificationSchedule(clock, { ...entry, probeIntervalMs });
    this.checks = new SharedChecks(this);
    this.#verdicts = new VerdictSource(this);
    this.modes = chooseModes(this);
    this.seal = sealerOf(this.modes, dialect);
    this.carriers = new CarrierProbes(this);
    this.gate = new CarrierGate(this, this.carriers);
  }

  /** Aborts when what is being found may be about an engine that is gone. */
  get signal(): AbortSignal {
    return this.#round.signal;
  }

  get runMark(): string | undefined {
    if (!this.evidence.isOneServer) return undefined;
    const marks = [this.evidence, ...this.modes].flatMap(({ startMark }) => startMark ?? []);
    return marks.length > 0 ? JSON.stringify(marks) : undefined;
  }

  isProvenFor(input: Input): boolean {
    return this.modes.some((mode) => mode.isProvenFor?.(input));
  }

  /** Takes up a reloaded config's prompts and callers. */
  update(context: ReplicaContext): void {
    const promptsBefore = shareablePrompts(this);
    this.context = context;
    if (!isDeepStrictEqual(shareablePrompts(this), promptsBefore)) this.schedule.hurry();
    for (const mode of this.modes) if (mode.update?.()) this.schedule.hurry();
  }

  /** Follows each health check that the server passes. */
  noteFingerprint(fingerprint: Fingerprint): void {
    // The bulletin may have missed another gateway's leak, and a round can take minutes.
    void this.context.histories.share(this.context.name);
    this.evidence.fingerprint = fingerprint;
    if (this.adapter.generates) this.adapter.slots.slotCount = fingerprint.slotCount ?? 1;
  }

  /** For an engine that has been down or replaced. Only a leak is held against it still. */
  forgetAll(): void {
    this.checks.noteOutage();
    this.#forget();
    this.stop();
  }

  /** Abandons the round in progress. */
  stop(): void {
    this.#round.abort();
  }

  async runWhatIsDue(): Promise<void> {
    if (this.signal.aborted) this.#round = new AbortController();
    const { signal, schedule } = this;
    if (this.evidence.trust.isStale) this.#forget();
    try {
      if (schedule.takeRound()) {
        const isConclusive = await this.#verify(signal);
        schedule.noteRound(isConclusive);
        await this.#checkName(isConclusive, signal);
      }
      if (this.modes.some((mode) => mode.needsWarmup)) schedule.warmSoon();
      if (schedule.isWarmupDue) schedule.noteWarmup(await this.#warm(signal));
      signal.throwIfAborted();
      this.isSettled = true;
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  /** Records its verdict. False if it is worth trying again soon. */
  async runProbe(probe: Probe, signal: AbortSignal): Promise<boolean> {
    const { mechanism } = probe;
    const { trust } = this.evidence;
    const { value: verdict, atMs, isOwn } = await this.#verdicts.verdictOf(probe, signal);
    if (trust !== this.evidence.trust || (trust.isStale && !isOwn)) return false;
    signal.throwIfAborted();

    const { outcome } = verdict;
    const { log } = this.context;
    if (outcome !== trust.verdictOf(mechanism)?.outcome) {
      const level = outcome === "isolated" ? "info" : outcome === "leaks" ? "error" : "warn";
      const advice = outcome === "leaks" ? REOPENING_ADVICE : undefined;
      log[level]({ mechanism, ...verdict, isOwn, advice }, "the isolation probe has a new result");
    }
    trust.record(probe, verdict, atMs);
    if (!isOwn) this.schedule.noteAdoptedVerdict(atMs);
    if (trust.leaks || trust.hasLeaked(mechanism)) return true;
    return this.evidence.holds(mechanism) && outcome !== "failed";
  }

  #forget(): void {
    this.isSettled = false;
    this.#knowsRanks = false;
    this.evidence.forget();
    this.carriers.forget();
    this.schedule.startOver();
    this.adapter.renderer.forgetSpellings();
    for (const mode of this.modes) mode.forget?.();
  }

  /** One round. False if it is worth trying again soon. */
  async #verify(signal: AbortSignal): Promise<boolean> {
    const { adapter, evidence } = this;
    let isConclusive = true;
    const step = async (task: string, work: Promise<void> | undefined): Promise<boolean> => {
      const isDone = await succeeds(task, work, this.context.log, signal);
      isConclusive &&= isDone;
      return isDone;
    };

    // No request is sent until the settings are read, so none reaches a server never identified.
    const isIdentified = await step("identifying the server", this.#identify(signal));
    if (!isIdentified && adapter.entry.verify && evidence.settings === undefined) return false;
    await step("counting ranks", this.#countRanks(signal));
    for (const mode of this.modes)
      await step(`looking for the ${mode.name}`, mode.discover?.(signal));
    await step("reading its settings", this.#readSettings(signal));
    if (evidence.settings === undefined) return false;
    const knowsTemplate = await step("learning the chat template", learnTemplate(this, signal));

    const modes = this.modes.toReversed();
    const unprepared = new Set(modes.filter((mode) => knowsTemplate || !mode.watchesTemplate));
    const prepare = async (mode: IsolationMode): Promise<void> => {
      if (unprepared.delete(mode))
        await step(`preparing the mode ${mode.name}`, mode.prepare?.(signal));
    };
    // While the verdicts that modes rest on hold, a new date or prompt need not wait for probes.
    for (const mode of modes) if (this.isProvenFor(PLAIN_CHAT)) await prepare(mode);
    for (const mode of modes) {
      await prepare(mode);
      for (const probe of adapter.entry.verify ? mode.probes : []) {
        if (probe.isOnDemand || probe.isWanted?.() === false) continue;
        if (!(await this.runProbe(probe, signal)) && !probe.isOptional) isConclusive = false;
      }
      if ((await mode.conclude?.(signal)) === false) isConclusive = false;
    }
    this.carriers.renew();
    return isConclusive;
  }

  /** A wrong name makes every check fail, and none of them can say why. */
  async #checkName(isConclusive: boolean, signal: AbortSignal): Promise<void> {
    const { adapter, evidence, context, misnaming: before } = this;
    const hasFailed = !isConclusive || evidence.settings?.mayKeepWords;
    const isInDoubt = hasFailed && adapter.contextTokens === undefined;
    this.misnaming = isInDoubt ? await findMisnaming(adapter, signal) : undefined;
    if (this.misnaming && this.misnaming.problem !== before?.problem) {
      context.log.error(this.misnaming, "the engine does not know the model's name");
    }
  }

  async #warm(signal: AbortSignal): Promise<boolean> {
    let isWarm = true;
    for (const mode of this.modes) if ((await mode.warm?.(signal)) === false) isWarm = false;
    return isWarm;
  }

  async #identify(signal: AbortSignal): Promise<void> {
    const { evidence, context } = this;
    await context.histories.share(context.name);
    const occupancy = await readOccupancy(this.adapter, !evidence.isOneServer, signal).catch(
      (error) => {
        evidence.startMark = undefined;
        throw error;
      },
    );
    if (occupancy.isSeveral && evidence.severalServersReason === undefined) {
      this.context.log.error(
        { sign: occupancy.sign },
        "the URL leads to several servers, so isolation is not proved; list each one's own URL",
      );
    }
    evidence.severalServersReason = occupancy.isSeveral ? occupancy.sign : undefined;
    if (!occupancy.isSeveral) evidence.history.noteProcess(occupancy.process);
    if (evidence.trust.isStale) this.#forget();
    evidence.isOneServer = !occupancy.isSeveral;
    evidence.startMark = occupancy.isSeveral ? undefined : occupancy.process.start;
  }

  async #countRanks(signal: AbortSignal): Promise<void> {
    // A server that has gained ranks fails the probe, since its requests now take turns among them.
    if (this.evidence.trust.lastProbe?.outcome === "unclear") this.#knowsRanks = false;
    if (this.#knowsRanks || this.context.rank > 0) return;
    this.rankCount = await countRanks(this.adapter, signal);
    this.adapter.client.rank = this.rankCount > 1 ? 0 : undefined;
    this.#knowsRanks = true;
  }

  /** They last until the engine restarts. */
  async #readSettings(signal: AbortSignal): Promise<void> {
    const { adapter, evidence } = this;
    if (evidence.settings === undefined || adapter.contextTokens === undefined) {
      adapter.contextTokens = await readContextTokens(adapter, signal);
    }
    if (evidence.settings !== undefined) return;
    const isFenced = this.modes.some((mode) => mode.fencesText);
    const filling = {
      subject: ["words"],
      schema: z.boolean(),
      lifetimeMsOf: (isFilled: boolean) => (isFilled ? WORK_LIFETIME_MS : 0),
      run: () => fillWordCache(adapter, signal),
    };
    const fillWords = async (): Promise<boolean> =>
      (await this.checks.check(filling, signal)).value;
    evidence.settings = await prepareServer(adapter, isFenced, fillWords, signal);
    const { openCache, mayKeepWords } = evidence.settings;
    if (openCache) this.context.log.error(openCache, "the replica gets no private text");
    if (mayKeepWords) this.context.log.warn(UNFILLED_WORDS, "the tokenizer's cache is not filled");
  }
}
