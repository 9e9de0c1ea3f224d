import { derive } from "../../../kvcache/derive.ts";
import { partyIdOf } from "../../../kvcache/domain.ts";
import type { EmbeddedModel, WorkerModel } from "../../../proto/config/models.ts";
import type { GenerateRequest } from "../../../proto/generated/kvfence/v1/GenerateRequest.ts";
import type { Stats__Output as Stats } from "../../../proto/generated/kvfence/v1/Stats.ts";
import { messageOf } from "../../../proto/input-error.ts";
import type { GatewayError } from "../../errors.ts";
import type { EventStream } from "../../events.ts";
import { type Generation, type Job, notReady, type Replica } from "../../fleet/replica.ts";
import { Routine } from "../../fleet/routine.ts";
import type { Budgets } from "../../isolation/budgets.ts";
import type { Logger } from "../../log.ts";
import type { EngineContext } from "../context.ts";
import type { WorkerConnection } from "./connection.ts";
import { type Preparation, prepareWorker } from "./preparation.ts";
import { errorOf, eventOf, generationFields } from "./translation.ts";

const HUNG_AFTER_MS = 30_000;

/** One of our own workers. It gets traffic only while it has our reserves and public prompts. */
export class WorkerReplica implements Replica {
  readonly name: string;
  readonly #connection: WorkerConnection;
  readonly #entry: EmbeddedModel | WorkerModel;
  readonly #budgets: Budgets;
  readonly #context: EngineContext;
  readonly #log: Logger;
  readonly #checks: Routine;
  #preparation: Preparation | undefined;
  #failingSinceMs: number | undefined;

  constructor(
    connection: WorkerConnection,
    entry: EmbeddedModel | WorkerModel,
    budgets: Budgets,
    context: EngineContext,
  ) {
    this.name = connection.name;
    this.#connection = connection;
    this.#entry = entry;
    this.#budgets = budgets;
    this.#context = context;
    this.#log = context.log.child({ replica: this.name });
    this.#checks = new Routine(entry.healthIntervalMs, (signal) => this.#check(signal));
  }

  get isReady(): boolean {
    return this.#preparation !== undefined;
  }

  async start(): Promise<void> {
    await this.#connection.open(() => {
      this.#preparation = undefined;
      this.#failingSinceMs = undefined;
      this.#checks.wake();
    });
    await this.#checks.start();
  }

  refusalOf(): GatewayError | undefined {
    return this.isReady ? undefined : notReady();
  }

  generate(job: Job, signal: AbortSignal): Generation {
    const { publicPrompt } = job;
    const isPinned = this.#preparation?.pinnedPartitions.has(publicPrompt?.partition ?? "");
    const publicUse = publicPrompt === undefined ? "none" : isPinned ? "shared" : "copy";
    return { publicUse, events: this.#events(job, signal) };
  }

  async stats(): Promise<Stats | undefined> {
    return this.#connection.client?.stats().catch(() => undefined);
  }

  async close(): Promise<void> {
    await Promise.all([this.#checks.stop(), this.#connection.close()]);
  }

  async *#events(job: Job, signal: AbortSignal): EventStream {
    const { client } = this.#connection;
    if (client === undefined || this.#preparation === undefined) throw notReady();
    const request = { ...generationFields(job), ...this.#ownership(job, this.#preparation) };
    try {
      for await (const event of client.generate(request, signal)) yield eventOf(event);
    } catch (error) {
      const failure = errorOf(error);
      if (failure.status >= 500 && failure.code !== "overloaded" && !signal.aborted) {
        this.#checks.wake();
      }
      throw failure;
    }
  }

  /** The worker sees keyed hashes, never a tenant's or user's name. */
  #ownership({ claim, placement, publicPrompt }: Job, preparation: Preparation): GenerateRequest {
    const { secret } = this.#context;
    const { tenant, user } = claim.identity;
    const party = partyIdOf(secret, claim);
    const accounts = this.#budgets.accountsOf(claim, preparation.privateTokens);
    return {
      instanceId: preparation.instanceId,
      owner: placement.scope === "request" ? null : { domain: placement.domain, party, accounts },
      lane: [derive(secret, "lane", [tenant]), derive(secret, "lane", [tenant, user]), party],
      publicPartition: publicPrompt?.partition,
    };
  }

  async #check(signal: AbortSignal): Promise<void> {
    const { client } = this.#connection;
    if (client === undefined) return;
    try {
      const facts = await client.describe(signal);
      if (facts.instanceId !== this.#preparation?.instanceId) this.#preparation = undefined;
      const previous = this.#preparation;
      if (previous === undefined || performance.now() >= previous.renewAtMs) {
        const preparation = await prepareWorker(client, facts, signal, {
          prompts: this.#context.publicPrompts.all,
          reserves: this.#budgets.reserves,
          warmIntervalMs: this.#entry.warmIntervalMs,
        });
        if (client === this.#connection.client) this.#preparation = preparation;
        if (previous === undefined) this.#announce(preparation);
      }
      this.#failingSinceMs = undefined;
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    }
  }

  #announce({ warnings }: Preparation): void {
    for (const warning of warnings) this.#log.warn(warning);
    this.#log.info("the replica is ready");
  }

  #fail(error: unknown): void {
    if (this.#failingSinceMs === undefined) {
      this.#log.warn({ reason: messageOf(error) }, "the replica is not usable");
    }
    this.#preparation = undefined;
    this.#failingSinceMs ??= performance.now();
    if (performance.now() - this.#failingSinceMs > HUNG_AFTER_MS) this.#connection.reportHung();
  }
}
