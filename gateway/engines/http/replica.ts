import type { Claim } from "../../../kvcache/domain.ts";
import type { Signal } from "../../cancellation.ts";
import type { Diagnosis } from "../../doctor/diagnosis.ts";
import { GatewayError, unsupported } from "../../errors.ts";
import { type Generation, type Job, notReady, type Replica } from "../../fleet/replica.ts";
import { Routine } from "../../fleet/routine.ts";
import { claimOf } from "../../identity/caller.ts";
import { asGatewayError, type Logger } from "../../log.ts";
import { hasImages } from "../../request.ts";
import { needsNoIsolation, type Plan, planFor } from "../../sealing/plan.ts";
import { seal } from "../../sealing/seal.ts";
import type { ReplicaContext } from "../context.ts";
import type { Adapter } from "./adapter.ts";
import { diagnoseHttp } from "./diagnosis.ts";
import type { HealthWatcher } from "./generation-call.ts";
import { type Health, HealthChecker } from "./health.ts";
import { Verifier } from "./verifier.ts";

/** vLLM has taken a caller's id for an image since this version. */
const IMAGE_IDS_SINCE = "0.11";

/** A stock engine behind a URL. It gets isolated traffic only while that has been shown to be safe. */
export class HttpReplica implements Replica {
  readonly name: string;
  readonly pool: string | undefined;
  readonly #adapter: Adapter;
  #context: ReplicaContext;
  readonly #log: Logger;
  readonly #checker: HealthChecker;
  readonly #verifier: Verifier;
  readonly #checks: Routine;
  readonly #verifications: Routine;
  readonly #watcher: HealthWatcher = {
    noteOutput: () => this.#checker.noteOutput(),
    noteConnectionFailure: () => this.#checks.wake(),
  };
  /** It has been sent private prompts since it was last down, which a leak would lay open. */
  #holdsPrivateState = false;
  #health: Exclude<Health, { state: "slow" }> | undefined;

  constructor(adapter: Adapter, context: ReplicaContext) {
    this.name = context.name;
    this.pool = context.pool;
    this.#adapter = adapter;
    this.#context = context;
    this.#log = context.log;
    this.#verifier = new Verifier(adapter, context.secret, context.prompts, this.#log);
    this.#checker = new HealthChecker(adapter, () => this.#verifier.needsCanary);
    const { healthIntervalMs } = adapter.entry;
    this.#checks = new Routine(healthIntervalMs, (signal) =>
      this.#guarded(this.#check(signal), signal),
    );
    this.#verifications = new Routine(healthIntervalMs, (signal) =>
      this.#guarded(this.#verify(), signal),
    );
    adapter.client.onDropped(() => this.#checks.wake());
  }

  get isReady(): boolean {
    const { trust, isSettled } = this.#verifier;
    if (!isSettled) return false;
    if (!trust.leaks)
      return (["chat", "text"] as const).some((kind) => trust.holds(kind, performance.now()));
    return this.#context.callers.some((caller) => this.#mayServeUnisolated(claimOf(caller)));
  }

  get probeState(): Replica["probeState"] {
    const { trust } = this.#verifier;
    if (!this.#adapter.entry.verify) return "unverified";
    if (trust.leaks) return "leaks";
    return trust.holds("chat", performance.now()) ? "isolated" : "unproven";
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
    this.#verifier.setPrompts(context.prompts);
  }

  refusalOf(job: Job): GatewayError | undefined {
    const plan = this.#planFor(job);
    return plan instanceof GatewayError ? plan : undefined;
  }

  generate(job: Job, signal: Signal): Generation {
    const plan = this.#planFor(job);
    if (plan instanceof GatewayError) throw plan;
    const { secret, callers } = this.#context;
    this.#holdsPrivateState ||= !needsNoIsolation(job.claim, callers);
    const keys = { secret, domain: job.placement.domain, hasSalt: this.#adapter.dialect.hasSalt };
    const sealed = seal(job.request.input, plan, keys);
    return {
      publicUse: plan.kind === "public" ? "shared" : job.publicPrompt ? "copy" : "none",
      events: this.#adapter.generate(sealed, job.request, signal, this.#watcher),
    };
  }

  countTokens({ request }: Job, signal: AbortSignal): Promise<number | undefined> {
    return this.#adapter.countTokens(request.input, signal);
  }

  diagnose(signal: AbortSignal): Promise<Diagnosis> {
    return diagnoseHttp(this.#adapter, this.#context, signal);
  }

  async close(): Promise<void> {
    const stopped = Promise.all([this.#checks.stop(), this.#verifications.stop()]);
    this.#verifier.stop();
    await stopped;
    await this.#adapter.client.close();
  }

  #planFor({ request: { input }, claim, publicPrompt }: Job): Plan | GatewayError {
    const { trust, isSettled, needsMarkerFirst } = this.#verifier;
    const nowMs = performance.now();
    if (!isSettled) return notReady();
    if (trust.leaks && !this.#mayServeUnisolated(claim)) {
      return new GatewayError(
        "isolation_failed",
        "The model server let one domain reuse another's cache when it was probed, so it gets no " +
          "private traffic. The operator can run kvfence doctor.",
      );
    }
    const lacksCanary = needsMarkerFirst && input.kind === "chat" && !trust.hasCanary(nowMs);
    if (lacksCanary || !(trust.leaks || trust.holds(input.kind, nowMs))) {
      return new GatewayError(
        "isolation_unproven",
        "The model server has not been shown to keep domains apart on this route. The operator " +
          "can run kvfence doctor.",
      );
    }
    if (input.kind === "chat" && hasImages(input) && !this.#takesImageIds()) {
      return unsupported(
        "image_url",
        `needs vLLM ${IMAGE_IDS_SINCE}, to keep its media cache apart`,
      );
    }
    return planFor(input, publicPrompt, this.#verifier.abilities(nowMs, publicPrompt));
  }

  #mayServeUnisolated(claim: Claim): boolean {
    return !this.#holdsPrivateState && needsNoIsolation(claim, this.#context.callers);
  }

  #takesImageIds(): boolean {
    const version = this.#health?.state === "up" ? this.#health.fingerprint.version : undefined;
    return (
      /^\d/.test(version ?? "") &&
      IMAGE_IDS_SINCE.localeCompare(version ?? "", "en", { numeric: true }) <= 0
    );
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
      this.#holdsPrivateState = false;
      return;
    }

    this.#health = health;
    if (before?.state !== "up" || before.fingerprint.server !== health.fingerprint.server) {
      this.#log.info({ version: health.fingerprint.version }, "the replica is up; verifying it");
      this.#verifier.forgetAll();
      this.#verifications.wake();
    } else if (before.fingerprint.template !== health.fingerprint.template) {
      this.#log.info("the replica's chat template has changed; verifying it again");
      this.#verifier.forgetTemplate();
      this.#verifications.wake();
    }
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
