import { randomUUID } from "node:crypto";
import type { DomainId } from "../kvcache/domain.ts";
import type { Owner } from "../kvcache/prefix-cache.ts";
import type { Finish } from "../proto/worker/generated/kvfence/v1/Finish.ts";
import type { GenerateRequest__Output as GenerateRequest } from "../proto/worker/generated/kvfence/v1/GenerateRequest.ts";
import type { ModelFacts__Output as ModelFacts } from "../proto/worker/generated/kvfence/v1/ModelFacts.ts";
import type { PublicPrompt__Output as PublicPrompt } from "../proto/worker/generated/kvfence/v1/PublicPrompt.ts";
import type { Purged } from "../proto/worker/generated/kvfence/v1/Purged.ts";
import type { PurgeRequest__Output as PurgeRequest } from "../proto/worker/generated/kvfence/v1/PurgeRequest.ts";
import type { Registration } from "../proto/worker/generated/kvfence/v1/Registration.ts";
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
import { type Opening, PublicPrompts } from "./serving/public-prompts.ts";
import { startTimetable } from "./timetable.ts";

const SWEEP_INTERVAL_MS = 1000;
const OPERATOR_PATH = ["operator"];

/** The worker's operations, in the contract's own types but free of gRPC. */
export class Worker {
  readonly facts: ModelFacts;
  readonly #model: LoadedModel;
  readonly #timetable: Timetable;
  readonly #store: BlockStore;
  readonly #publicPrompts: PublicPrompts;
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
    this.#publicPrompts = new PublicPrompts(this.#store.cache);
    this.#generator = new Generator(model, this.#store);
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
      weights: settings.weights,
      maxRunningRequests: settings.maxRunningRequests,
      tenantLanes: settings.lanes,
      laneSlotMs: timetable.slotMs,
    };
  }

  async generate(request: GenerateRequest, signal: AbortSignal, send: SendText): Promise<Finish> {
    const lane = this.#laneOf(request);
    const shared = this.#publicPrompts.prefixOf(request.publicPartition);
    const job = {
      lane,
      path: request.queuePath,
      signal,
      prompt: promptOf(request),
      partition: this.#store.cache.partition(ownerOf(request), shared),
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
    // A renewal computes nothing, so it needs no slot.
    const renewed = this.#publicPrompts.renew(openingOf(request), performance.now());
    if (renewed !== undefined) return { shareableTokens: renewed, pinnedTokens: renewed };
    const lane = this.#laneNumbered(COMMON_LANE);
    return lane.deliver(() => this.#register(request, { lane, path: OPERATOR_PATH, signal }));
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
    const publicBlocks = this.#publicPrompts.pinnedBlocks;
    const { lanes, overruns } = this.#timetable;
    return {
      freeBlocks,
      idleBlocks,
      pinnedBlocks: pinnedBlocks - publicBlocks,
      publicBlocks,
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

  async #register(request: PublicPrompt, operator: Sender): Promise<Registration> {
    const { partition, systemText, tools } = request;
    if (partition === "")
      throw new Refusal("invalid_request", "A public prompt needs a partition.");
    const source = { kind: "opening", systemText, tools } as const;
    const opening = await operator.lane.text.encode(operator.path, source, operator.signal);
    const prompt = opening.slice(0, opening.length - (opening.length % BLOCK_TOKENS));
    const pin = (): number =>
      this.#publicPrompts.pin(openingOf(request), prompt, performance.now());

    const lacksRoom = this.#publicPrompts.lacksRoomFor(partition);
    let pinnedTokens = pin();
    if (pinnedTokens < prompt.length && !lacksRoom) {
      const work = { prompt, partition: this.#store.cache.publicPartition(partition) };
      pinnedTokens = await this.#generator.prefill(operator, work, pin);
    }
    return { shareableTokens: prompt.length, pinnedTokens };
  }

  #laneOf({ laneNumber }: GenerateRequest): Lane {
    if (laneNumber === COMMON_LANE) this.#timetable.openCommonLane();
    return this.#laneNumbered(laneNumber);
  }

  #laneNumbered(number: number): Lane {
    const lane = this.#timetable.lanes[number];
    if (lane === undefined) throw new Refusal("invalid_request", "The worker has no such lane.");
    return lane;
  }

  #sweep(): void {
    this.#publicPrompts.dropLapsed(performance.now());
    this.#store.cache.expire(performance.now());
  }
}

function openingOf({ partition, systemText, tools, ttlMs }: PublicPrompt): Opening {
  return { partition, source: JSON.stringify([systemText, tools]), ttlMs };
}

function promptOf({ chat, text = "" }: GenerateRequest): Job["prompt"] {
  return chat ? { kind: "chat", ...chat } : { kind: "text", text };
}

function ownerOf({ owner }: GenerateRequest): Owner | undefined {
  if (!owner?.domain || !owner.party) return undefined;
  const accounts = owner.accounts.map(({ id, capTokens }) => ({
    id,
    capBlocks: Math.floor(capTokens / BLOCK_TOKENS),
  }));
  // The call carried the gateway's token, so this id came from its authentication.
  return {
    domain: owner.domain as DomainId,
    party: { id: owner.party, accounts },
    origin: { tags: owner.purgeTags, revision: owner.revision },
  };
}
