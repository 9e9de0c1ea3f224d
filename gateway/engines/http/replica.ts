import type { Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import { asGatewayError } from "../../core/log.ts";
import { Routine } from "../../core/routine.ts";
import { domainSpecOf } from "../../identity/caller.ts";
import { type Job, registrantJob } from "../../isolation/job.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { mayServeUnisolated, needsNoIsolation } from "../../isolation/unisolated.ts";
import { type ReplicaAssessment, unreachable } from "../assessment.ts";
import type { ReplicaContext } from "../context.ts";
import { Liveness } from "../liveness.ts";
import type { PrefixHolder } from "../prefix-holder.ts";
import {
  type EngineLoad,
  type Generation,
  leaking,
  notReady,
  type Prefiller,
  type Purge,
  type Replica,
  type Standing,
  unproven,
} from "../replica.ts";
import { assessReplica, promisesInService } from "./doctor/promises.ts";
import type { Input } from "./modes/base/mode.ts";
import { chatTagOf } from "./modes/base/tags.ts";
import type { CarrierGate } from "./modes/carriers/gate.ts";
import { type Side, sealedForBoth } from "./split.ts";
import { type ChooseModes, Verifier } from "./verifier.ts";
import { vitalsOf } from "./vitals.ts";
import { Adapter, type Escort } from "./wire/generation/adapter.ts";
import type { HealthWatcher } from "./wire/generation/generation-call.ts";
import { checkPrompt } from "./wire/generation/prompt-checks.ts";
import { PLAIN_CHAT } from "./wire/request/own-requests.ts";
import { settingsOf } from "./wire/request/request-body.ts";
import type { Sealed } from "./wire/request/sealed.ts";
import { fitToTemplate } from "./wire/request/template-rules.ts";
import { readEngineLoad } from "./wire/server/engine-load.ts";
import { HealthChecker } from "./wire/server/health.ts";
import { askTokenizer } from "./wire/server/tokenizer-calls.ts";

const PLAIN_TEXT: Input = { kind: "text", text: "" };
const LATEST_ENGINE = { server: "", template: "", version: "9999", isUnique: true, slotCount: 1 };

type SplitWith = (own: Side) => { sealed: Sealed; split: Escort["split"] } | undefined;

/** An engine behind a URL. It gets isolated traffic only while that has been shown to be safe. */
export class HttpReplica implements Replica {
  readonly name: string;
  readonly pool: string | undefined;
  readonly liveness: Liveness;
  readonly #adapter: Adapter;
  readonly #chooseModes: ChooseModes;
  readonly #verifier: Verifier;
  readonly #gate: CarrierGate;
  readonly #checker: HealthChecker;
  readonly #checks: Routine;
  readonly #verifications: Routine;
  readonly #watcher: HealthWatcher = {
    noteOutput: () => this.#checker.noteOutput(),
    noteConnectionFailure: () => this.#checks.wake(),
  };
  /** The fleet takes a new holder to mean that the engine has lost its prefixes. */
  readonly #gatedHolders = new WeakMap<PrefixHolder, PrefixHolder>();
  #health: "up" | "down" | undefined;

  constructor(adapter: Adapter, context: ReplicaContext, chooseModes: ChooseModes) {
    const verifier = new Verifier(adapter, context, chooseModes);
    this.name = context.name;
    this.pool = context.pool;
    this.#adapter = adapter;
    this.#chooseModes = chooseModes;
    this.#verifier = verifier;
    this.#gate = verifier.gate;
    const { clock, log, limits } = context;
    this.liveness = new Liveness(vitalsOf(verifier), {
      clock,
      log,
      hangTimeoutMs: adapter.entry.hangTimeoutMs,
      maxPrefillMs: limits.firstTokenTimeoutMs / 2,
    });
    const watchesTemplate = (): boolean => verifier.modes.some((mode) => mode.watchesTemplate);
    this.#checker = new HealthChecker(adapter, watchesTemplate, limits.firstTokenTimeoutMs);
    this.#checks = this.#routineOf((signal) => this.#check(signal));
    this.#verifications = this.#routineOf(async () => {
      if (this.#health === "up") await verifier.runWhatIsDue();
    });
    adapter.client.onDropped(() => this.#checks.wake());
  }

  get contextTokens(): number | undefined {
    return this.#adapter.contextTokens;
  }

  get maxRunningRequests(): number {
    return this.#adapter.maxRunningRequests;
  }

  get isReady(): boolean {
    const { isSettled, modes, evidence, context } = this.#verifier;
    if (!isSettled || !evidence.settings || modes.some((mode) => mode.isClosed)) return false;
    if (!evidence.leaks)
      return [PLAIN_CHAT, PLAIN_TEXT].some((each) => this.#verifier.isProvenFor(each));
    const { callers } = context;
    return callers.some((each) =>
      mayServeUnisolated(domainSpecOf(each), callers, evidence.history),
    );
  }

  get probeState(): Replica["probeState"] {
    const { leaks, severalServersReason } = this.#verifier.evidence;
    if (leaks) return "leaks";
    if (!this.#adapter.entry.verify || severalServersReason !== undefined) return "unverified";
    return this.#verifier.isProvenFor(PLAIN_CHAT) ? "isolated" : "unproven";
  }

  get incarnation(): object {
    return this.#verifier.evidence.trust;
  }

  get standing(): Standing {
    const { evidence, traffic, modes } = this.#verifier;
    return {
      promises: () => promisesInService(this.#verifier),
      lastProbe: evidence.trust.lastProbe,
      warmupTokens: traffic.warmupTokens,
      missedPrefixTokens: traffic.missedPrefixTokens,
      pluginUse: modes.find((mode) => mode.pluginUse)?.pluginUse,
    };
  }

  get vectorLength(): number | undefined {
    return this.#verifier.modes.find((mode) => mode.vectorLength)?.vectorLength;
  }

  get marksPrompts(): boolean {
    return this.#verifier.modes.some((mode) => mode.marksPrompts);
  }

  get prefixHolder(): PrefixHolder | undefined {
    const { modes } = this.#verifier;
    // Where the plugin takes every request, nobody would read what a later mode held.
    const mode = modes.find((each) => each.pluginUse?.status ?? each.prefixHolder);
    const holder = mode?.prefixHolder;
    if (holder === undefined) return undefined;
    const gated =
      this.#gatedHolders.get(holder) ??
      gatedHolder(holder, (prefix, signal) => this.#admitPrefix(prefix, signal));
    this.#gatedHolders.set(holder, gated);
    return gated;
  }

  get rankCount(): number | undefined {
    return this.#verifier.rankCount;
  }

  async start(): Promise<void> {
    await this.#checks.start();
    await this.#verifications.start();
  }

  presumeSound(): void {
    const verifier = this.#verifier;
    verifier.evidence.fingerprint = LATEST_ENGINE;
    verifier.evidence.settings = {};
    verifier.isSettled = true;
  }

  update(context: ReplicaContext): void {
    this.#verifier.update(context);
  }

  refusalOf(job: Job, when: "soon" | "now" = "soon"): GatewayError | undefined {
    // Text that is only tokenized enters no cache, so it needs no position for a marker.
    const input = job.request.tokenizing && this.marksPrompts ? PLAIN_CHAT : job.request.input;
    const { isSettled, modes, evidence, context } = this.#verifier;
    for (const mode of modes) {
      const refusal = mode.shapeRefusalOf?.(input);
      if (refusal) return refusal;
    }
    if (!isSettled || evidence.trust.isStale) return notReady();
    const { leaks, settings, history } = evidence;
    if (leaks && !mayServeUnisolated(job.spec, context.callers, history)) return leaking();
    if (settings === undefined || !(leaks || this.#verifier.isProvenFor(input))) return unproven();
    for (const mode of modes) {
      const refusal = mode.refusalOf?.(job);
      if (refusal) return refusal;
    }
    return this.#gate.refusalOf(job, when);
  }

  async generate(job: Job, signal: Signal, prefiller?: Prefiller): Promise<Generation> {
    const { request, spec, publicPrompt } = job;
    const preparing = prefiller && this.#prepareOn(prefiller, job, signal);
    const own = await this.#prepare(job, signal);
    const splitWith = preparing && (await preparing);
    const { sealed, keepsFirstCall } = own;
    const { maxOutputTokens } = request;
    const { tenant, user = "" } = spec.identity;
    const room = this.#adapter.sharesContext
      ? await this.#adapter.takeRoom(sealed, { maxOutputTokens, path: [tenant, user] }, signal)
      : undefined;

    const refusal = this.#lastRefusalOf(job, sealed);
    if (refusal) {
      room?.release(false);
      throw retryable(refusal);
    }
    this.#noteSent(job);
    const joint = splitWith?.(own);
    const escort = { watcher: this.#watcher, room, keepsFirstCall, split: joint?.split };
    const started = this.#adapter.start(
      joint?.sealed ?? sealed,
      settingsOf(request),
      signal,
      escort,
    );
    const isRegistered = publicPrompt !== undefined || job.readable.prefixes.length > 0;
    const sharing = sealed.sharing ?? { publicUse: isRegistered ? "copy" : "none" };
    return { sharing, prefilledBy: joint && prefiller?.replica, ...started };
  }

  readLoad(): Promise<EngineLoad | undefined> {
    return readEngineLoad(this.#adapter);
  }

  async purge(purge: Purge): Promise<number | undefined> {
    return this.#verifier.modes.find((mode) => mode.purge)?.purge?.(purge);
  }

  async countTokens(job: Job, signal: AbortSignal): Promise<number | undefined> {
    if (!this.#adapter.generates) return undefined;
    const { input, domainTag } = this.#unsealed(job);
    return this.#adapter.renderer.countTokens(input, signal, domainTag);
  }

  tokenize(job: Job, onChunk: (chunk: Buffer) => void, signal: Signal): Promise<object> {
    const { tokenizing: asked } = job.request;
    if (asked === undefined) throw new Error("this job asks nothing of the tokenizer");
    const { input, domainTag } = this.#unsealed(job);
    const { renderer } = this.#adapter;
    const prompt = input.kind === "text" ? input.text : renderer.encode(input, { domainTag });
    return askTokenizer(this.#adapter, { asked, prompt, onChunk }, signal);
  }

  async assess(signal: AbortSignal): Promise<ReplicaAssessment> {
    const { entry, client } = this.#adapter;
    // Probed even under `verify: false`, which is how an operator learns whether that is safe.
    const adapter = new Adapter({ ...entry, verify: true }, client);
    const health = await new HealthChecker(adapter, () => false).check(signal);
    if (health.state !== "up") {
      const fix = "Start the engine, or correct urls or apiKey.";
      return unreachable(`The replica is down: ${health.reason}.`, fix);
    }
    const context = { ...this.#verifier.context, isDoctor: true };
    const verifier = new Verifier(adapter, context, this.#chooseModes);
    verifier.noteFingerprint(health.fingerprint);
    await verifier.runWhatIsDue();
    this.#verifier.rankCount = verifier.rankCount;
    return assessReplica(verifier, entry, signal);
  }

  async close(): Promise<void> {
    const stopped = Promise.all([this.#checks.stop(), this.#verifications.stop()]);
    this.#verifier.stop();
    this.liveness.close();
    await stopped;
    await this.#adapter.close();
  }

  /** A prompt for the tokenizer alone. It has no marker, and the tag keeps its domain's chats apart. */
  #unsealed({ request: { input }, resolved }: Job): { input: Input; domainTag?: string } {
    const { evidence, context } = this.#verifier;
    const owner = { secret: context.secret, domain: resolved.domain };
    return {
      input: input.kind === "chat" ? fitToTemplate(input, evidence.rules) : input,
      domainTag: chatTagOf(owner, this.#adapter.dialect),
    };
  }

  async #prepare(job: Job, signal: Signal): Promise<Side & { keepsFirstCall?: boolean }> {
    const { request, resolved, publicPrompt } = job;
    const verifier = this.#verifier;
    const checking = checkPrompt(request, this.#adapter, verifier.context.limits, signal);
    if (checking) await checking;
    for (const carrier of this.#gate.awaitedBy(job))
      await verifier.carriers.decide(carrier, signal);

    const { input, keepsFirstCall } = this.#gate.fit(request.input);
    // Only the plugin warms an adapter. Under a shared salt, a hit on one would show another's use.
    const needsOwnSalt = request.adapter !== undefined || this.#gate.needsOwnSalt(request);
    const unsealed = {
      input,
      extraFields: request.extraFields,
      adapter: request.adapter,
      secret: verifier.context.secret,
      domain: resolved.domain,
      publicPrompt: needsOwnSalt ? undefined : publicPrompt,
      job,
    };
    const sealed = await verifier.seal(unsealed, signal).catch((error) => {
      // The modes may have lost their verdicts meanwhile, which is no fault of the request.
      const refusal = signal.aborted ? undefined : this.refusalOf(job, "now");
      throw refusal ? retryable(refusal) : error;
    });
    return { sealed, keepsFirstCall, template: verifier.evidence.fingerprint?.template };
  }

  /** An application's text reaches the engine only where a request of its own with that text would. */
  async #admitPrefix(prefix: Prefix, signal: AbortSignal): Promise<void> {
    const { input, registrant } = prefix;
    if (registrant === undefined) return;
    const { carriers, context } = this.#verifier;
    const job = registrantJob(prefix, registrant, context.secret);
    for (const carrier of this.#gate.awaitedBy(job)) await carriers.decide(carrier, signal);
    const refusal = this.refusalOf(job, "now");
    if (refusal?.code === "shape_not_isolable" && input.kind === "text") {
      throw new GatewayError("prefix_not_shareable", refusal.message, { param: refusal.param });
    }
    if (refusal) throw refusal;
    this.#noteSent(job);
  }

  /** Asked just before sending, since a probe may have found a leak while the engine was rendering. */
  #lastRefusalOf(job: Job, sealed: Sealed): GatewayError | undefined {
    return sealed.stillHolds?.() === false ? notReady() : this.refusalOf(job, "now");
  }

  #noteSent({ spec }: Job): void {
    const { evidence, context } = this.#verifier;
    if (evidence.history.holdsPrivateState || needsNoIsolation(spec, context.callers)) return;
    evidence.history.notePrivateState();
  }

  /** Without a connector both would compute the prompt. Only the plugin says whether there is one. */
  get #canSplit(): boolean {
    const status = this.standing.pluginUse?.status;
    return status === undefined || status.canSplit === true;
  }

  /** What it gives is called just before sending, and gives nothing if the job must not be split. */
  async #prepareOn(
    { replica, endpoint }: Prefiller,
    job: Job,
    signal: Signal,
  ): Promise<SplitWith | undefined> {
    if (!(replica instanceof HttpReplica && replica.#canSplit && this.#canSplit)) return undefined;
    // A prefiller that cannot seal the job is left out, which is no fault of the request.
    const other = await replica.#prepare(job, signal).catch(() => undefined);
    if (other === undefined) return undefined;
    return (own) => {
      const sealed = sealedForBoth(own, other);
      if (sealed === undefined || replica.#lastRefusalOf(job, other.sealed)) return undefined;
      replica.#noteSent(job);
      // Both get this header, and one with several ranks would otherwise choose for itself.
      const rank = this.#adapter.client.rank ?? replica.#adapter.client.rank;
      return { sealed, split: { prefiller: endpoint, rank } };
    };
  }

  async #check(signal: AbortSignal): Promise<void> {
    const verifier = this.#verifier;
    const health = await this.#checker.check(signal);
    const { log } = verifier.context;
    if (health.state === "slow" && this.#health !== undefined) {
      // It keeps its verdicts, but a proxy may be hiding a restart.
      verifier.schedule.hurry();
      return;
    }
    this.liveness.noteHealth(health.state === "up" ? undefined : health.reason);
    if (health.state !== "up") {
      if (this.#health !== "down") log.warn({ reason: health.reason }, "the replica is down");
      this.#health = "down";
      verifier.forgetAll();
      return;
    }

    const before = this.#health === "up" ? verifier.evidence.fingerprint : undefined;
    const { server, template, version } = health.fingerprint;
    this.#health = "up";
    verifier.noteFingerprint(health.fingerprint);
    if (before?.server !== server) {
      log.info({ version }, "the replica is up; verifying it");
      verifier.forgetAll();
    } else if (before.template !== template) {
      log.info("the replica's chat template or its date has changed; renewing its openings");
      verifier.schedule.hurry();
    } else if (await this.#hasLostState(signal)) {
      verifier.forgetAll();
    } else {
      return;
    }
    this.#verifications.wake();
  }

  async #hasLostState(signal: AbortSignal): Promise<boolean> {
    for (const mode of this.#verifier.modes) if (await mode.isLost?.(signal)) return true;
    return false;
  }

  /** A bug in a check is logged, and costs the replica its trust. */
  #routineOf(task: (signal: AbortSignal) => Promise<void>): Routine {
    const { clock, log } = this.#verifier.context;
    return new Routine(clock, this.#adapter.entry.healthIntervalMs, (signal) =>
      task(signal).catch((error) => {
        if (signal.aborted) return;
        asGatewayError(error, log);
        this.#verifier.forgetAll();
      }),
    );
  }
}

/** The same holder, which waits for `admit` before it sends the engine a prefix that is new. */
function gatedHolder(
  holder: PrefixHolder,
  admit: (prefix: Prefix, signal: AbortSignal) => Promise<void>,
): PrefixHolder {
  return {
    pins: holder.pins,
    renewalIntervalMs: holder.renewalIntervalMs,
    async hold(prefix, signal) {
      await admit(prefix, signal);
      return holder.hold(prefix, signal);
    },
    renew: (prefixes, signal) => holder.renew(prefixes, signal),
    takeEvicted: () => holder.takeEvicted?.() ?? [],
    release: (prefixes, signal) => holder.release(prefixes, signal),
  };
}

function retryable({ code, message, param }: GatewayError): GatewayError {
  return new GatewayError(code, message, { param, isRetryable: true });
}
