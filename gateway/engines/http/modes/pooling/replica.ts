import { deriveOften } from "../../../../../kvcache/derive.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import { type GatewayError, unsupported } from "../../../../core/errors.ts";
import type { EventStream } from "../../../../core/events.ts";
import { asGatewayError } from "../../../../core/log.ts";
import { Routine } from "../../../../core/routine.ts";
import type { Job } from "../../../../isolation/placement.ts";
import type { ReplicaContext } from "../../../context.ts";
import { type Diagnosis, fails, holds, type Promises, unreachable } from "../../../diagnosis.ts";
import {
  type Generation,
  leaking,
  notReady,
  type Replica,
  type Standing,
  unproven,
} from "../../../replica.ts";
import { stockPromises } from "../../doctor/diagnosis.ts";
import { Adapter } from "../../wire/generation/adapter.ts";
import { sendPooling } from "../../wire/pooling/call.ts";
import { optionRefusal } from "../../wire/pooling/options.ts";
import { HealthChecker } from "../../wire/server/health.ts";
import { poolingOf } from "./probe.ts";
import { PoolingVerifier } from "./verifier.ts";

/** A server that embeds or reranks. It has no template and no public prompts, so a salt is all that it needs. */
export class PoolingReplica implements Replica {
  readonly name: string;
  readonly pool: string | undefined;
  readonly warmupTokens = 0;
  readonly rankCount: number | undefined;
  readonly #adapter: Adapter;
  readonly #checker: HealthChecker;
  readonly #verifier: PoolingVerifier;
  readonly #checks: Routine;
  readonly #verifications: Routine;
  #context: ReplicaContext;
  /** Who answered the last health check. Undefined while it is down. */
  #server: string | undefined;

  constructor(adapter: Adapter, context: ReplicaContext) {
    const { healthIntervalMs, dataParallel = 1 } = adapter.entry;
    this.name = context.name;
    this.pool = context.pool;
    this.rankCount = dataParallel;
    if (dataParallel > 1) adapter.client.rank = context.rank;
    this.#adapter = adapter;
    this.#context = context;
    this.#checker = new HealthChecker(adapter, () => false);
    this.#verifier = new PoolingVerifier(adapter, context);
    const routine = (task: (signal: AbortSignal) => Promise<void>): Routine =>
      new Routine(context.clock, healthIntervalMs, (signal) =>
        task(signal).catch((error) => this.#distrust(error, signal)),
      );
    this.#checks = routine((signal) => this.#check(signal));
    this.#verifications = routine(async () => {
      if (this.#server !== undefined) await this.#verifier.runWhatIsDue();
    });
    adapter.client.onDropped(() => this.#checks.wake());
  }

  get isReady(): boolean {
    return this.#server !== undefined && this.#verifier.isProven;
  }

  get contextTokens(): number | undefined {
    return this.#verifier.contextTokens;
  }

  get vectorLength(): number | undefined {
    return this.#verifier.vectorLength;
  }

  get maxRunningRequests(): number {
    return this.#adapter.maxRunningRequests;
  }

  get probeState(): Replica["probeState"] {
    const { trust, signOfSeveral, isProven } = this.#verifier;
    if (trust.leaks) return "leaks";
    if (!this.#adapter.entry.verify || signOfSeveral !== undefined) return "unverified";
    return isProven ? "isolated" : "unproven";
  }

  get incarnation(): object {
    return this.#verifier.trust;
  }

  get standing(): Standing {
    return {
      promises: this.#promisesOf(this.#verifier),
      lastProbe: this.#verifier.trust.lastProbe,
    };
  }

  async start(): Promise<void> {
    await this.#checks.start();
    await this.#verifications.start();
  }

  update(context: ReplicaContext): void {
    this.#context = context;
  }

  refusalOf({ request: { pooling } }: Job): GatewayError | undefined {
    if (this.#server === undefined) return notReady();
    if (this.#verifier.trust.leaks) return leaking();
    if (!this.#verifier.isProven) return unproven();
    return pooling && optionRefusal(this.#adapter, pooling, this.vectorLength);
  }

  async generate(job: Job, signal: Signal): Promise<Generation> {
    return { sharing: { publicUse: "none" }, events: this.#events(job, signal) };
  }

  async countTokens(): Promise<undefined> {}

  async diagnose(signal: AbortSignal): Promise<Diagnosis> {
    const health = await this.#checker.check(signal);
    if (health.state !== "up") {
      return unreachable(
        `The replica is down: ${health.reason}.`,
        "Start the engine, or correct urls or apiKey.",
      );
    }
    // Probed even under `verify: false`, which is how an operator learns whether that is safe.
    const { entry, client } = this.#adapter;
    const verifier = new PoolingVerifier(
      new Adapter({ ...entry, verify: true }, client),
      this.#context,
    );
    await verifier.runWhatIsDue();
    const { findings } = verifier.isolation;
    return {
      reachable: true,
      version: health.fingerprint.version,
      promises: this.#promisesOf(verifier),
      shapes: [],
      findings,
    };
  }

  async close(): Promise<void> {
    const stopped = Promise.all([this.#checks.stop(), this.#verifications.stop()]);
    this.#verifier.forget();
    await stopped;
    await this.#adapter.client.close();
  }

  async *#events({ request, placement }: Job, signal: Signal): EventStream {
    const { input, traceParent } = request;
    const { secret, limits } = this.#context;
    if (input.kind === "chat") throw unsupported("messages", "are not for this model");
    // Padding's calibration sends a plain text.
    const pooling = request.pooling ?? poolingOf(this.#adapter, input.text, "laterInput");
    const salt = deriveOften(secret, "salt", ["pooling", placement.domain]);
    const { firstTokenTimeoutMs: timeoutMs, maxReplyBytes: maxHeldBytes } = limits;
    const call = { pooling, salt, traceParent, timeoutMs, maxHeldBytes };
    const finish = await sendPooling(this.#adapter, call, signal);
    this.#checker.noteOutput();
    yield finish;
  }

  #promisesOf({ isolation, signOfSeveral }: PoolingVerifier): Promises {
    const { entry } = this.#adapter;
    const hasNoCache = entry.cache === "none" && isolation.verdict.holds;
    const verdicts = {
      P1: isolation.verdict,
      P2: fails("only chat requests have public prompts"),
      P3: hasNoCache ? holds("it has no cache") : fails("all callers share one cache"),
    };
    return stockPromises(verdicts, this.#adapter, signOfSeveral, this.#context.callers);
  }

  async #check(signal: AbortSignal): Promise<void> {
    const health = await this.#checker.check(signal);
    if (health.state === "slow") return;
    const server = health.state === "up" ? health.fingerprint.server : undefined;
    if (server === this.#server) return;
    if (health.state === "down")
      this.#context.log.warn({ reason: health.reason }, "the replica is down");
    this.#server = server;
    this.#verifier.forget();
    this.#verifications.wake();
  }

  /** A bug in a check is logged, and costs the replica its trust. */
  #distrust(error: unknown, signal: AbortSignal): void {
    if (signal.aborted) return;
    asGatewayError(error, this.#context.log);
    this.#verifier.forget();
  }
}
