import { randomUUID } from "node:crypto";
import type { DomainId } from "../kvcache/domain.ts";
import type { AccountCap } from "../kvcache/ledger.ts";
import type { Payer } from "../kvcache/openings.ts";
import type { Owner } from "../kvcache/prefix-cache.ts";
import type { Account__Output as Account } from "../proto/worker/generated/kvfence/v1/Account.ts";
import type { Finish } from "../proto/worker/generated/kvfence/v1/Finish.ts";
import type { GenerateRequest__Output as GenerateRequest } from "../proto/worker/generated/kvfence/v1/GenerateRequest.ts";
import type { HoldRequest__Output as HoldRequest } from "../proto/worker/generated/kvfence/v1/HoldRequest.ts";
import type { ModelFacts__Output as ModelFacts } from "../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { Owner__Output as OwnerFields } from "../proto/worker/generated/kvfence/v1/Owner.ts";
import type { PublicPrompt__Output as PublicPrompt } from "../proto/worker/generated/kvfence/v1/PublicPrompt.ts";
import type { Purged } from "../proto/worker/generated/kvfence/v1/Purged.ts";
import type { PurgeRequest__Output as PurgeRequest } from "../proto/worker/generated/kvfence/v1/PurgeRequest.ts";
import type { Registration } from "../proto/worker/generated/kvfence/v1/Registration.ts";
import type { ReleaseRequest__Output as ReleaseRequest } from "../proto/worker/generated/kvfence/v1/ReleaseRequest.ts";
import type { Renewed } from "../proto/worker/generated/kvfence/v1/Renewed.ts";
import type { RenewRequest__Output as RenewRequest } from "../proto/worker/generated/kvfence/v1/RenewRequest.ts";
import type { Reserves__Output as Reserves } from "../proto/worker/generated/kvfence/v1/Reserves.ts";
import type { Stats } from "../proto/worker/generated/kvfence/v1/Stats.ts";
import type { TokenCount } from "../proto/worker/generated/kvfence/v1/TokenCount.ts";
import { Refusal } from "../proto/worker/refusal.ts";
import { BLOCK_TOKENS, COMMON_LANE, type WorkerSettings } from "../proto/worker/settings.ts";
import { type LoadedModel, loadModel } from "./loaded-model.ts";
import { kvBytesPerToken } from "./onnx/kv-pool.ts";
import { BlockStore } from "./serving/block-store.ts";
import { DEFAULT_SAMPLING, Generator, type Job, type Sender } from "./serving/generator.ts";
import type { Lane, SendText, Timetable } from "./serving/lane.ts";
import { Registrations, type Wanted } from "./serving/registrations.ts";
import { startTimetable } from "./timetable.ts";

const SWEEP_INTERVAL_MS = 1000;
const OPERATOR_PATH = ["operator"];

/** The worker's operations, in the contract's own types but free of gRPC. */
export class Worker {
  readonly facts: ModelFacts;
  readonly #model: LoadedModel;
  readonly #timetable: Timetable;
  readonly #store: BlockStore;
  readonly #registrations: Registrations;
  readonly #generator: Generator;
  readonly #sweeper: NodeJS.Timeout;

  static async start(settings: WorkerSettings): Promise<Worker> {
    const model = await loadModel(settings);
    return new Worker(model, await startTimetable(model, settings), settings);
  }

  constructor(model: LoadedModel, timetable: Timetable, settings: WorkerSettings) {
    this.#model = model;
    this.#timetable = timetable;
    this.#store = new BlockStore(settings);
    this.#generator = new Generator(model, this.#store);
    this.#registrations = new Registrations(this.#store.cache, this.#generator);
    this.#sweeper = setInterval(() => this.#sweep(), SWEEP_INTERVAL_MS).unref();
    this.facts = {
      instanceId: randomUUID(),
      source: settings.source,
      architecture: model.architecture.name,
      contextTokens: model.contextTokens,
      blockTokens: BLOCK_TOKENS,
      cacheTokens: this.#store.cache.stats().capacityBlocks * BLOCK_TOKENS,
      kvBytesPerToken: kvBytesPerToken(model.architecture),
      eviction: settings.eviction,
      shapesReplies: true,
      holdsPrefixes: true,
      weights: settings.weights,
      maxRunningRequests: settings.maxRunningRequests,
      tenantLanes: settings.lanes,
      laneSlotMs: timetable.slotMs,
    };
  }

  async generate(request: GenerateRequest, signal: AbortSignal, send: SendText): Promise<Finish> {
    const lane = this.#laneOf(request);
    const job = {
      lane,
      path: request.queuePath,
      signal,
      prompt: promptOf(request),
      partition: this.#store.cache.partition(ownerOf(request), request.publicPartitions),
      sampling: request.sampling ?? DEFAULT_SAMPLING,
      stop: request.stop,
      maxOutputTokens: request.maxOutputTokens || this.#model.contextTokens,
    };
    return lane.deliver((held) => this.#generator.generate({ ...job, send: held }), send);
  }

  async countTokens(request: GenerateRequest, signal: AbortSignal): Promise<TokenCount> {
    const lane = this.#laneOf(request);
    const encode = (): Promise<number[]> =>
      lane.text.encode(request.queuePath, promptOf(request), signal);
    return { promptTokens: (await lane.deliver(encode)).length };
  }

  async registerPublicPrompt(request: PublicPrompt, signal: AbortSignal): Promise<Registration> {
    const { partition: audience, within, systemText, tools, ttlMs } = request;
    const messages = [{ role: "system", content: systemText, toolCalls: [] }];
    const prompt = { kind: "chat", messages, tools } as const;
    const id = request.id || audience;
    return this.#register({ id, audience, within, prompt, ttlMs, allowsPart: true }, signal);
  }

  async holdPrefix(request: HoldRequest, signal: AbortSignal): Promise<Registration> {
    const { id, partition: audience, within, ttlMs } = request;
    const payer = payerOf(request);
    const turn = payer && { lane: this.#laneOf(request), path: request.queuePath };
    const wanted = { id, audience, within, prompt: promptOf(request), ttlMs, payer };
    return this.#register(wanted, signal, turn);
  }

  renewPrefixes({ ids, ttlMs }: RenewRequest): Renewed {
    const pinnedTokens: Record<string, number> = {};
    for (const id of ids) {
      const renewed = this.#registrations.renew(id, ttlMs);
      if (renewed !== undefined) pinnedTokens[id] = renewed.pinnedTokens;
    }
    return { pinnedTokens };
  }

  release({ ids }: ReleaseRequest): void {
    for (const id of ids) this.#registrations.release(id);
  }

  setReserves({ reserves, everyCallerHasLane }: Reserves): void {
    if (!everyCallerHasLane) this.#timetable.openCommonLane();
    try {
      this.#store.cache.setReserves(
        reserves.map(({ path, tokens }) => ({ path, blocks: Math.ceil(tokens / BLOCK_TOKENS) })),
      );
    } catch (error) {
      throw error instanceof RangeError ? new Refusal("invalid_request", error.message) : error;
    }
  }

  purge({ tags, revision }: PurgeRequest): Purged {
    return { blocks: this.#store.cache.purge(tags, revision) };
  }

  stats(): Stats {
    const { freeBlocks, idleBlocks, pinnedBlocks, parties } = this.#store.cache.stats();
    const { publicBlocks, prefixBlocks } = this.#store.cache.openings.counts;
    const { lanes, overruns } = this.#timetable;
    return {
      freeBlocks,
      idleBlocks,
      pinnedBlocks: pinnedBlocks - publicBlocks - prefixBlocks,
      publicBlocks,
      prefixBlocks,
      parties,
      runningRequests: lanes.reduce((sum, { places }) => sum + places.runningCount, 0),
      waitingRequests: lanes.reduce((sum, { places }) => sum + places.waitingCount, 0),
      computedTokens: this.#generator.computedTokens,
      cacheBytes: (idleBlocks + pinnedBlocks) * BLOCK_TOKENS * this.facts.kvBytesPerToken,
      workingBlocks: this.#store.usedPages - idleBlocks - pinnedBlocks,
      laneOverruns: [...overruns],
      residentBytes: process.memoryUsage.rss(),
    };
  }

  /** Only once every request has ended. */
  async close(): Promise<void> {
    clearInterval(this.#sweeper);
    await this.#timetable.stop();
    await this.#model.destroy();
  }

  async #register(
    wanted: Wanted,
    signal: AbortSignal,
    turn: Omit<Sender, "signal"> = { lane: this.#laneNumbered(COMMON_LANE), path: OPERATOR_PATH },
  ): Promise<Registration> {
    if (wanted.id === "" || wanted.audience === "") {
      throw new Refusal("invalid_request", "A registration needs an id and a partition.");
    }
    // A renewal computes nothing, so it needs no slot.
    return (
      this.#registrations.renew(wanted.id, wanted.ttlMs) ??
      turn.lane.deliver(() => this.#registrations.register(wanted, { ...turn, signal }))
    );
  }

  #laneOf({ laneNumber }: { laneNumber: number }): Lane {
    if (laneNumber === COMMON_LANE) this.#timetable.openCommonLane();
    return this.#laneNumbered(laneNumber);
  }

  #laneNumbered(number: number): Lane {
    const lane = this.#timetable.lanes[number];
    if (lane === undefined) throw new Refusal("invalid_request", "The worker has no such lane.");
    return lane;
  }

  #sweep(): void {
    this.#registrations.dropLapsed(performance.now());
    this.#store.cache.expire(performance.now());
  }
}

function promptOf({ chat, text = "" }: GenerateRequest | HoldRequest): Job["prompt"] {
  return chat ? { kind: "chat", ...chat } : { kind: "text", text };
}

function ownerOf({ owner }: GenerateRequest): Owner | undefined {
  if (!owner?.domain || !owner.party) return undefined;
  // The call carried the gateway's token, so this id came from its authentication.
  return { domain: owner.domain as DomainId, ...partyAndOriginOf(owner) };
}

function payerOf({ owner, allowance }: HoldRequest): Payer | undefined {
  if (owner === null) return undefined;
  if (!owner.party || owner.accounts.length === 0 || allowance === null) {
    throw new Refusal(
      "invalid_request",
      "A prefix's owner needs a party, accounts and an allowance.",
    );
  }
  return { ...partyAndOriginOf(owner), allowance: capOf(allowance) };
}

function partyAndOriginOf(owner: OwnerFields): Omit<Owner, "domain"> {
  return {
    party: { id: owner.party, accounts: owner.accounts.map(capOf) },
    origin: { tags: owner.purgeTags, revision: owner.revision },
  };
}

function capOf({ id, capTokens }: Account): AccountCap {
  return { id, capBlocks: Math.floor(capTokens / BLOCK_TOKENS) };
}
