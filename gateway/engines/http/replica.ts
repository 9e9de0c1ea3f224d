import type { DomainSpec } from "../../../kvcache/domain.ts";
import type { Signal } from "../../core/cancellation.ts";
import { GatewayError, unsupported } from "../../core/errors.ts";
import { asGatewayError, type Logger } from "../../core/log.ts";
import { hasImages } from "../../core/request.ts";
import { Routine } from "../../core/routine.ts";
import { domainSpecOf } from "../../identity/caller.ts";
import type { Job } from "../../isolation/placement.ts";
import { needsNoIsolation } from "../../isolation/unisolated.ts";
import type { ReplicaContext } from "../context.ts";
import type { Diagnosis } from "../diagnosis.ts";
import {
  type Generation,
  leaking,
  notReady,
  type Purge,
  type Replica,
  type Sharing,
  type Standing,
  unproven,
} from "../replica.ts";
import { diagnoseHttp, promisesInService } from "./doctor/diagnosis.ts";
import { isWeaker, type Sealed, Sealer, textNotIsolable } from "./modes/base/sealer.ts";
import { CarrierGate } from "./modes/carriers/gate.ts";
import { Verifier } from "./verifier.ts";
import type { Adapter } from "./wire/generation/adapter.ts";
import type { HealthWatcher } from "./wire/generation/generation-call.ts";
import type { Settings } from "./wire/request/request-body.ts";
import { fitToTemplate } from "./wire/request/template-rules.ts";
import type { Need } from "./wire/room/context-room.ts";
import { type Health, HealthChecker } from "./wire/server/health.ts";
import { readContextTokens } from "./wire/server/server-facts.ts";

/** An engine behind a URL. It gets isolated traffic only while that has been shown to be safe. */
export class HttpReplica implements Replica {
  readonly name: string;
  readonly pool: string | undefined;
  readonly #adapter: Adapter;
  readonly #sealer: Sealer;
  #context: ReplicaContext;
  readonly #log: Logger;
  readonly #checker: HealthChecker;
  readonly #verifier: Verifier;
  readonly #gate: CarrierGate;
  readonly #checks: Routine;
  readonly #verifications: Routine;
  readonly #watcher: HealthWatcher = {
    noteOutput: () => this.#checker.noteOutput(),
    noteConnectionFailure: () => this.#checks.wake(),
  };
  #health: Exclude<Health, { state: "slow" }> | undefined;

  constructor(adapter: Adapter, context: ReplicaContext) {
    this.name = context.name;
    this.pool = context.pool;
    this.#adapter = adapter;
    this.#context = context;
    this.#log = context.log;
    this.#verifier = new Verifier(adapter, context, context.isVisitor ? "doctor" : "service");
    this.#sealer = new Sealer(adapter.renderer, this.#verifier.rules);
    this.#gate = new CarrierGate(this.#verifier, adapter.dialect, (spec) =>
      this.#mayServeUnisolated(spec),
    );
    this.#checker = new HealthChecker(adapter, () => this.#verifier.needsOpenings);
    const { healthIntervalMs } = adapter.entry;
    this.#checks = new Routine(context.clock, healthIntervalMs, (signal) =>
      this.#guarded(this.#check(signal), signal),
    );
    this.#verifications = new Routine(context.clock, healthIntervalMs, (signal) =>
      this.#guarded(this.#verify(), signal),
    );
    adapter.client.onDropped(() => this.#checks.wake());
  }

  get contextTokens(): number | undefined {
    return this.#adapter.contextTokens;
  }

  get maxRunningRequests(): number {
    return this.#adapter.maxRunningRequests;
  }

  get isReady(): boolean {
    const { trust, isSettled } = this.#verifier;
    if (!isSettled || this.#lacksRequiredPlugin) return false;
    if (!this.#leaks)
      return (["chat", "text"] as const).some((kind) =>
        trust.holds(kind, this.#context.clock.nowMs()),
      );
    return this.#context.callers.some((caller) => this.#mayServeUnisolated(domainSpecOf(caller)));
  }

  get probeState(): Replica["probeState"] {
    const { trust, signOfSeveral } = this.#verifier;
    if (this.#leaks) return "leaks";
    if (!this.#adapter.entry.verify || signOfSeveral !== undefined) return "unverified";
    return trust.holds("chat", this.#context.clock.nowMs()) ? "isolated" : "unproven";
  }

  get incarnation(): object {
    return this.#verifier.trust;
  }

  get standing(): Standing {
    const examined = { adapter: this.#adapter, verifier: this.#verifier };
    return {
      promises: promisesInService(examined, this.#context),
      lastProbe: this.#verifier.trust.lastProbe,
    };
  }

  get pluginUse(): Replica["pluginUse"] {
    const { plugin, usesPlugin } = this.#verifier;
    return plugin.isWanted ? { status: usesPlugin ? plugin.status : undefined } : undefined;
  }

  get rankCount(): number | undefined {
    return this.#verifier.rankCount;
  }

  get warmupTokens(): number {
    return this.#verifier.examiner.warmupTokens;
  }

  async start(): Promise<void> {
    await this.#checks.start();
    await this.#verifications.start();
  }

  update(context: ReplicaContext): void {
    this.#context = context;
    this.#verifier.update(context);
  }

  refusalOf({ request, spec }: Job): GatewayError | undefined {
    const { input } = request;
    const { trust, isSettled } = this.#verifier;
    if (input.kind === "text" && this.#verifier.marksEveryRequest) return textNotIsolable();
    if (!isSettled || trust.isStale) return notReady();
    if (this.#leaks && !this.#mayServeUnisolated(spec)) return leaking();
    if (!(this.#leaks || this.#isProvenFor(input))) return unproven();
    if (this.#lacksRequiredPlugin) {
      return new GatewayError(
        "isolation_unproven",
        "The model server has not been shown to fence its cache, which this model requires. The " +
          "operator can run kvfence doctor.",
      );
    }
    if (input.kind === "chat" && hasImages(input) && !this.#takesImageIds()) {
      const { title, imageIdsSince } = this.#adapter.dialect;
      return unsupported(
        "image_url",
        `needs ${title} ${imageIdsSince}, to keep its media cache apart`,
      );
    }
    return this.#gate.refusalOf(request, spec);
  }

  async generate(job: Job, signal: Signal): Promise<Generation> {
    const { request, spec, placement, publicPrompt } = job;
    const { extraFields, adapter } = request;
    const verifier = this.#verifier;
    const awaited = this.#gate.awaitedBy(job);
    for (const carrier of awaited) await verifier.carriers.decide(carrier, signal);

    const { input, keepsFirstCall } = this.#gate.fit(request.input);
    const evidence = verifier.evidence();
    const { plugin, usesPlugin, template } = verifier;
    const pluginTerms = usesPlugin ? plugin.termsFor(job) : undefined;
    const unsealed = {
      input,
      extraFields,
      adapter,
      domain: placement.domain,
      publicPrompt: this.#gate.needsOwnSalt(request) ? undefined : publicPrompt,
      pluginTerms,
    };
    const sealed = await this.#sealer.seal(unsealed, evidence, signal);
    const settings = this.#settingsOf(job);
    const room = this.#adapter.sharesContext
      ? await this.#adapter.takeRoom(sealed, needOf(spec, settings), signal)
      : undefined;

    // Asked only now, since a probe may have found a leak while the engine was rendering.
    const hasLostEvidence =
      (sealed.opening ?? sealed.skipsCache) && isWeaker(verifier.evidence(), evidence);
    const refusal = hasLostEvidence
      ? notReady()
      : (this.refusalOf(job) ?? this.#gate.refusalOf(request, spec, "now"));
    if (refusal) {
      room?.release(false);
      const { code, message, param } = refusal;
      throw new GatewayError(code, message, { param, isRetryable: true });
    }
    verifier.history.holdsPrivateState ||= !needsNoIsolation(spec, this.#context.callers);
    const onDisagreement = (): void => verifier.noteDisagreement(template);
    const escort = { watcher: this.#watcher, room, keepsFirstCall, onDisagreement };
    const started = this.#adapter.start(sealed, settings, signal, escort);
    return { sharing: this.#sharingOf(job, sealed), ...started };
  }

  /** It counts as freed only where the plugin holds all that the replica has cached. */
  async purge(purge: Purge): Promise<number | undefined> {
    const { plugin, usesPlugin } = this.#verifier;
    const freedBlocks = await plugin.purge(purge);
    return usesPlugin && !plugin.status?.hasExternalTier ? freedBlocks : undefined;
  }

  countTokens({ request }: Job, signal: AbortSignal): Promise<number | undefined> {
    const { input } = request;
    const fitted =
      input.kind === "chat" ? fitToTemplate(input, this.#verifier.survey.rules) : input;
    return this.#adapter.renderer.countTokens(fitted, signal);
  }

  async diagnose(signal: AbortSignal): Promise<Diagnosis> {
    const { diagnosis, rankCount } = await diagnoseHttp(this.#adapter, this.#context, signal);
    this.#verifier.rankCount = rankCount;
    return diagnosis;
  }

  async close(): Promise<void> {
    const stopped = Promise.all([this.#checks.stop(), this.#verifications.stop()]);
    this.#verifier.stop();
    await stopped;
    await this.#adapter.close();
  }

  get #lacksRequiredPlugin(): boolean {
    return this.#verifier.needsPlugin && !this.#verifier.usesPlugin;
  }

  get #leaks(): boolean {
    return this.#verifier.trust.leaks || this.#verifier.settings?.openCache !== undefined;
  }

  #isProvenFor(input: Job["request"]["input"]): boolean {
    const { trust, settings } = this.#verifier;
    const nowMs = this.#context.clock.nowMs();
    if (settings === undefined || !trust.holds(input.kind, nowMs)) return false;
    const hasSystem = input.kind === "chat" && input.messages.some(({ role }) => role === "system");
    return !hasSystem || trust.holds("system", nowMs);
  }

  #settingsOf({ request }: Job): Settings {
    const { input, sampling, stop, topLogprobs, wantsEarlyCount, maxOutputTokens } = request;
    const expectsCalls = input.kind === "chat" && input.tools.length > 0;
    return {
      sampling,
      stop,
      topLogprobs,
      wantsEarlyCount,
      maxOutputTokens,
      expectsCalls,
      traceParent: request.traceParent,
    };
  }

  #sharingOf({ request: { input }, publicPrompt }: Job, { opening, pluginTerms }: Sealed): Sharing {
    if (opening?.prompt) return { publicUse: "shared", publicTokens: opening.tokenCount };
    if (publicPrompt === undefined) return { publicUse: "none" };
    const isPinned =
      pluginTerms && input.kind === "chat" && this.#verifier.plugin.shares(publicPrompt, input);
    return { publicUse: isPinned ? "shared" : "copy" };
  }

  #mayServeUnisolated(spec: DomainSpec): boolean {
    return (
      !this.#verifier.history.holdsPrivateState && needsNoIsolation(spec, this.#context.callers)
    );
  }

  #takesImageIds(): boolean {
    const version = this.#health?.state === "up" ? this.#health.fingerprint.version : undefined;
    const since = this.#adapter.dialect.imageIdsSince;
    if (since === undefined || version === undefined || !/^\d/.test(version)) return false;
    return since.localeCompare(version, "en", { numeric: true }) <= 0;
  }

  async #check(signal: AbortSignal): Promise<void> {
    const health = await this.#checker.check(signal);
    const before = this.#health;
    if (health.state === "slow" && before !== undefined) {
      // It keeps its proof, but a proxy may be hiding a restart.
      this.#verifier.hurry();
      return;
    }
    if (health.state !== "up") {
      if (before?.state !== "down")
        this.#log.warn({ reason: health.reason }, "the replica is down");
      this.#health = { state: "down", reason: health.reason };
      this.#verifier.forgetAll();
      return;
    }

    this.#health = health;
    this.#verifier.template = health.fingerprint.template;
    this.#adapter.slots.slotCount = health.fingerprint.slotCount ?? 1;
    if (before?.state !== "up" || before.fingerprint.server !== health.fingerprint.server) {
      this.#log.info({ version: health.fingerprint.version }, "the replica is up; verifying it");
      this.#verifier.forgetAll();
      this.#verifications.wake();
      this.#adapter.contextTokens = await readContextTokens(this.#adapter, signal);
    } else if (before.fingerprint.template !== health.fingerprint.template) {
      this.#log.info("the replica's chat template or its date has changed; renewing its openings");
      this.#verifier.hurry();
      this.#verifications.wake();
    } else {
      await this.#watchPlugin(signal);
    }
  }

  /** A restart behind a proxy, or a reset of the cache, shows in nothing else. */
  async #watchPlugin(signal: AbortSignal): Promise<void> {
    const { plugin } = this.#verifier;
    // A plugin that is slow to answer may only be busy.
    if (plugin.status === undefined || !(await plugin.refresh(signal).catch(() => false))) return;
    this.#log.warn("the plugin has gone, or lost its registrations; verifying the replica again");
    this.#verifier.forgetAll();
    this.#verifications.wake();
  }

  async #verify(): Promise<void> {
    if (this.#health?.state === "up") await this.#verifier.runWhatIsDue();
  }

  /** A bug in a check is logged, and costs the replica its trust. */
  async #guarded(task: Promise<void>, signal: AbortSignal): Promise<void> {
    await task.catch((error) => {
      if (signal.aborted) return;
      asGatewayError(error, this.#log);
      this.#verifier.forgetAll();
    });
  }
}

function needOf(
  { identity }: DomainSpec,
  { maxOutputTokens }: Settings,
): Omit<Need, "promptTokens"> {
  return { maxOutputTokens, path: [identity.tenant, identity.user ?? ""] };
}
