import { derive } from "../../../kvcache/derive.ts";
import type { DomainSpec } from "../../../kvcache/domain.ts";
import type { EmbeddedModel, WorkerModel } from "../../../proto/config/models.ts";
import { messageOf } from "../../../proto/input/input-error.ts";
import type { GenerateEvent__Output as GenerateEvent } from "../../../proto/worker/generated/kvfence/v1/GenerateEvent.ts";
import type { GenerateRequest } from "../../../proto/worker/generated/kvfence/v1/GenerateRequest.ts";
import type { HoldRequest } from "../../../proto/worker/generated/kvfence/v1/HoldRequest.ts";
import type { ModelFacts__Output as ModelFacts } from "../../../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { GatewayError } from "../../core/errors.ts";
import type { EventStream, Usage } from "../../core/events.ts";
import type { Logger } from "../../core/log.ts";
import { Routine } from "../../core/routine.ts";
import { Budgets, budgetedCallers, floorShortage } from "../../isolation/budgets.ts";
import type { Job } from "../../isolation/job.ts";
import { hasCommonLane, LaneBudgets, laneNumberOf } from "../../isolation/lanes.ts";
import { keyedTags, ownerOf, prefixOwnerOf } from "../../isolation/ownership.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { type ReplicaAssessment, unreachable } from "../assessment.ts";
import type { ReplicaContext } from "../context.ts";
import {
  type Generation,
  notReady,
  type PublicUse,
  type Purge,
  type Replica,
  type Standing,
  type WorkerStats,
} from "../replica.ts";
import { assessWorker } from "./assessment.ts";
import type { SealedRequest, WorkerClient } from "./client.ts";
import type { WorkerConnection } from "./connection.ts";
import { laneProblem, longestCycleMs, OverrunLog, overrunsByLane } from "./lanes.ts";
import { WorkerPrefixHolder } from "./prefix-holder.ts";
import { type Preparation, prepareWorker, reservationOn } from "./preparation.ts";
import { errorOf, eventsOf, generationFields, usageAfter } from "./translation.ts";

const HUNG_AFTER_MS = 30_000;

/** One of our own workers. It gets traffic only while it has our reserves and public prompts. */
export class WorkerReplica implements Replica {
  readonly name: string;
  readonly pool: string | undefined;
  readonly probeState = "isolated";
  contextTokens: number | undefined;
  laneCycleMs = 0;
  readonly #connection: WorkerConnection;
  readonly #entry: EmbeddedModel | WorkerModel;
  #knownBudgets: Promise<Budgets | LaneBudgets> | undefined;
  #facts: ModelFacts | undefined;
  #context: ReplicaContext;
  readonly #log: Logger;
  readonly #overrunLog: OverrunLog;
  readonly #checks: Routine;
  #preparation: Preparation | undefined;
  /** The context that the last preparation began with. */
  #preparedFor: ReplicaContext | undefined;
  #holder: WorkerPrefixHolder | undefined;
  /** It outlasts a failed check, so that a prompt that is removed meanwhile is still released. */
  #pinnedIds: ReadonlySet<string> = new Set();
  #failingSinceMs: number | undefined;
  #warmupTokens = 0;

  constructor(
    connection: WorkerConnection,
    entry: EmbeddedModel | WorkerModel,
    context: ReplicaContext,
  ) {
    this.name = context.name;
    this.pool = context.pool;
    this.#connection = connection;
    this.#entry = entry;
    this.#context = context;
    this.#log = context.log;
    this.#overrunLog = new OverrunLog(context.log);
    this.#checks = new Routine(context.clock, entry.healthIntervalMs, (signal) =>
      this.#check(signal),
    );
  }

  get isReady(): boolean {
    return this.#preparation !== undefined;
  }

  /** One user may hold half of the worker's places. */
  get maxRunningRequests(): number {
    return Math.max(1, Math.ceil((this.#facts?.maxRunningRequests ?? 0) / 2));
  }

  get incarnation(): string | undefined {
    return this.#preparation?.instanceId;
  }

  get prefixHolder(): WorkerPrefixHolder | undefined {
    return this.#preparation && this.#holder;
  }

  get standing(): Standing {
    const [facts, preparation] = [this.#facts, this.#preparation];
    return {
      promises: () =>
        facts &&
        preparation &&
        assessWorker(facts, this.#context, this.#entry, preparation).promises,
      warmupTokens: this.#warmupTokens,
    };
  }

  /** Worked out when first needed, so that a reload does not do it for every replica in one step. */
  get #budgets(): Promise<Budgets | LaneBudgets> {
    this.#knownBudgets ??= budgetsOf(this.#entry, this.#context);
    return this.#knownBudgets;
  }

  async start(): Promise<void> {
    await this.#connection.open(() => {
      this.#preparation = undefined;
      this.#failingSinceMs = undefined;
      this.#checks.wake();
    });
    await this.#checks.start();
  }

  update(context: ReplicaContext): void {
    this.#context = context;
    this.#knownBudgets = undefined;
    this.#checks.wake();
  }

  refusalOf(): GatewayError | undefined {
    return this.isReady ? undefined : notReady();
  }

  async generate(job: Job, signal: Signal): Promise<Generation> {
    const publicUse = this.#publicUseOf(job);
    let usage: Partial<Usage> = {};
    const events = this.#events(job, signal, (event) => {
      usage = usageAfter(event, usage);
    });
    return { sharing: { publicUse }, events, usageSoFar: () => usage };
  }

  async countTokens(job: Job, signal: AbortSignal): Promise<number | undefined> {
    const request = this.#preparation && this.#sealed(job, this.#preparation);
    const counted = request && this.#connection.client?.countTokens(request, signal);
    return counted?.catch((error) => Promise.reject(errorOf(error)));
  }

  async assess(signal: AbortSignal): Promise<ReplicaAssessment> {
    try {
      await this.#connection.open(() => {});
      const { client } = this.#connection;
      if (client === undefined) throw new Error("it ended as soon as it had started");
      const facts = await client.describe(signal);
      // A stand-alone worker may be in service, and preparing it would replace its reserves.
      const room =
        this.#entry.engine === "embedded"
          ? await this.#prepare(client, facts, signal)
          : await reservationOn(client, facts, await this.#budgets);
      return assessWorker(facts, this.#context, this.#entry, room);
    } catch (error) {
      return unreachable(
        `The worker is not usable: ${messageOf(error)}`,
        "Check its source, or its URL, token and certificate.",
      );
    }
  }

  async stats(): Promise<WorkerStats | undefined> {
    const stats = await this.#connection.client?.stats().catch(() => undefined);
    return (
      stats && { ...stats, overrunsByLane: overrunsByLane(this.#entry.lanes, stats.laneOverruns) }
    );
  }

  async purge({ tenant, tags, revision }: Purge): Promise<number | undefined> {
    return this.#connection.client?.purge(keyedTags(this.#context.secret, tenant, tags), revision);
  }

  async close(): Promise<void> {
    await Promise.all([this.#checks.stop(), this.#connection.close()]);
  }

  async *#events(job: Job, signal: Signal, onEvent: (event: GenerateEvent) => void): EventStream {
    const { client } = this.#connection;
    if (client === undefined || this.#preparation === undefined) throw notReady();
    const request = this.#sealed(job, this.#preparation);
    try {
      for await (const event of client.generate(request, signal)) {
        onEvent(event);
        yield* eventsOf(event);
      }
    } catch (error) {
      const failure = errorOf(error);
      if (failure.status >= 500 && failure.code !== "overloaded" && !signal.aborted) {
        this.#checks.wake();
      }
      throw failure;
    }
  }

  /** The worker sees keyed hashes, never a tenant's or user's name. */
  #sealed(job: Job, preparation: Preparation): SealedRequest {
    const { spec, resolved } = job;
    const { secret } = this.#context;
    const owner = ownerOf(job, secret, preparation.budgets, preparation.privateTokens);
    const request: GenerateRequest = {
      ...generationFields(job),
      instanceId: preparation.instanceId,
      owner: resolved.scope === "request" ? null : { ...owner, domain: resolved.domain },
      ...this.#turnOf(spec, owner.party),
      publicPartitions: job.readable.audiences.map(({ id }) => id),
    };
    return request as SealedRequest;
  }

  #turnOf({ identity }: DomainSpec, party: string): { queuePath: string[]; laneNumber: number } {
    const { secret } = this.#context;
    const { issuer, tenant, user } = identity;
    return {
      queuePath: [
        derive(secret, "lane", [tenant]),
        derive(secret, "lane", [tenant, issuer, user]),
        party,
      ],
      laneNumber: laneNumberOf(this.#entry.lanes, tenant),
    };
  }

  #publicUseOf({ readable: { publicPrompt, prefixes } }: Job): PublicUse {
    if (publicPrompt === undefined && prefixes.length === 0) return "none";
    const isPinned =
      (publicPrompt &&
        this.#preparation?.pinnedTexts.get(publicPrompt.tenant)?.has(publicPrompt.text)) ||
      prefixes.some((prefix) => this.#holder?.holds(prefix));
    return isPinned ? "shared" : "copy";
  }

  #termsOf({ registrant }: Prefix): HoldRequest {
    if (this.#preparation === undefined) throw notReady();
    if (registrant === undefined) return {};
    const { budgets, privateTokens } = this.#preparation;
    const { allowance, ...owner } = prefixOwnerOf(
      registrant,
      this.#context.secret,
      budgets,
      privateTokens,
    );
    return { owner, allowance, ...this.#turnOf(registrant.spec, owner.party) };
  }

  #newHolder(client: WorkerClient, { instanceId, blockTokens }: ModelFacts): WorkerPrefixHolder {
    return new WorkerPrefixHolder(instanceId, this.#entry.warmIntervalMs, client, {
      termsOf: (prefix) => this.#termsOf(prefix),
      liftFloors: async (signal) => {
        const { reserves } = await (await this.#budgets).reservation({ tokens: 0, blockTokens });
        const everyCallerHasLane = !hasCommonLane(this.#entry.lanes, this.#context.callers);
        await client.setReserves({ reserves, everyCallerHasLane }, signal);
      },
      onPublicChange: () => {
        this.#preparedFor = undefined;
        this.#checks.wake();
      },
    });
  }

  async #check(signal: AbortSignal): Promise<void> {
    const { client } = this.#connection;
    if (client === undefined) return;
    try {
      const facts = await client.describe(signal);
      if (facts.instanceId !== this.#preparation?.instanceId) this.#preparation = undefined;
      // It would skip the fields that it does not know, and reply with free text or share the wrong prompt.
      if (!facts.shapesReplies || !facts.holdsPrefixes)
        throw new Error("The worker is too old. Upgrade it.");
      const unkept = laneProblem(this.#entry.lanes, facts);
      if (unkept !== undefined) throw new Error(`${unkept.problem} ${unkept.fix}`);
      this.#facts = facts;
      this.contextTokens = facts.contextTokens;
      this.laneCycleMs = longestCycleMs(facts);
      const previous = this.#preparation;
      const isStale = this.#preparedFor !== this.#context;
      if (previous === undefined || isStale || this.#context.clock.nowMs() >= previous.renewAtMs) {
        this.#preparedFor = this.#context;
        const preparation = await this.#prepare(client, facts, signal);
        this.#pinnedIds = preparation.pinnedIds;
        this.#warmupTokens += preparation.computedTokens;
        if (this.#holder?.instanceId !== facts.instanceId)
          this.#holder = this.#newHolder(client, facts);
        if (client === this.#connection.client) this.#preparation = preparation;
        const shortage = floorShortage(preparation.floors);
        if (shortage && !floorShortage(previous?.floors)) {
          this.#log.warn(`${shortage}; raise cacheTokens`);
        }
        if (previous === undefined) this.#announce(preparation, facts);
      }
      if (this.#entry.lanes.length > 0) await this.#logOverruns();
      this.#failingSinceMs = undefined;
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    }
  }

  async #logOverruns(): Promise<void> {
    const stats = await this.stats();
    if (stats) this.#overrunLog.note(stats.overrunsByLane, this.#context.clock.nowMs());
  }

  async #prepare(
    client: WorkerClient,
    facts: ModelFacts,
    signal: AbortSignal,
  ): Promise<Preparation> {
    return prepareWorker(client, facts, signal, {
      secret: this.#context.secret,
      earlierIds: this.#pinnedIds,
      nowMs: this.#context.clock.nowMs(),
      prompts: this.#context.prompts,
      budgets: await this.#budgets,
      everyCallerHasLane: !hasCommonLane(this.#entry.lanes, this.#context.callers),
      warmIntervalMs: this.#entry.warmIntervalMs,
      keepsReserves: this.#context.isDoctor && this.#entry.engine !== "embedded",
    });
  }

  #announce({ warnings }: Preparation, { eviction, laneSlotMs }: ModelFacts): void {
    if (eviction === "pooled") {
      this.#log.warn("eviction is pooled: one caller can evict another's blocks, and time that");
    }
    for (const warning of warnings) this.#log.warn(warning);
    this.#log.info(laneSlotMs > 0 ? { laneSlotMs } : {}, "the replica is ready");
  }

  #fail(error: unknown): void {
    if (this.#failingSinceMs === undefined) {
      this.#log.warn({ reason: messageOf(error) }, "the replica is not usable");
    }
    this.#preparation = undefined;
    this.#failingSinceMs ??= this.#context.clock.nowMs();
    if (this.#context.clock.nowMs() - this.#failingSinceMs > HUNG_AFTER_MS)
      this.#connection.reportHung();
  }
}

function budgetsOf(
  entry: EmbeddedModel | WorkerModel,
  context: ReplicaContext,
): Promise<Budgets | LaneBudgets> {
  const [{ secret }, callers] = [context, budgetedCallers(context)];
  if (entry.lanes.length > 0) return LaneBudgets.of(secret, entry, callers);
  return Budgets.of(secret, entry.budgets, callers);
}
