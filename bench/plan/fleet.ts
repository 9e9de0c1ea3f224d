import { InputError } from "../../proto/input/input-error.ts";
import { formatBytes } from "../../proto/report/numbers.ts";
import type { Design } from "../design.ts";
import { type Hardware, requestBytesOf } from "./hardware.ts";
import { type Caches, type Demand, type Hits, NO_HITS, type Reuse } from "./traffic/traffic.ts";

export type Bottleneck = "prefill" | "decode" | "memory";

/** A design, and how an engine carries it out. */
export interface Deployment {
  readonly design: Design;
  /** Added to every prompt. */
  readonly markerTokens?: number;
  /** The share of KV memory that the plugin keeps between requests. Without it, a stock engine. */
  readonly keptShare?: number;
}

/** So many replicas at the peak. Tokens, seconds and bytes are totals. */
export interface Fleet {
  readonly replicas: number;
  /** How many the peak needs, headroom included, at the hit ratio that this many achieve. */
  readonly neededReplicas: number;
  readonly bottleneck: Bottleneck;
  readonly blockHitRatio: number;
  readonly prefillTokens: number;
  /** Of prefill, loads from host memory and decoding, which take turns on the same GPUs. */
  readonly busySeconds: number;
  readonly cacheBytes: number;
  readonly hostCacheBytes: number;
  /** The part of `blockHitRatio` that is loaded from host memory. */
  readonly hostHitRatio: number;
  readonly hostLoadSeconds: number;
  /** Those that are given host memory, which is all of them if it adds any hits. */
  readonly hostReplicas: number;
  readonly runningBytes: number;
}

const UNLIMITED = Number.POSITIVE_INFINITY;
/** Hits shorten requests, which frees memory for more hits. Each round errs on the safe side. */
const SETTLING_ROUNDS = 3;

/** Whether a fleet's hits are bounded by its GPU memory. */
export function isCacheSized(demand: Demand, hardware: Hardware): boolean {
  return hardware.kvRoomBytes !== undefined && demand.peakRequestsPerSecond !== undefined;
}

/** Hits depend on memory, memory on replicas, and replicas on hits. This closes the loop. */
export class FleetSolver {
  readonly #demand: Demand;
  readonly #hardware: Hardware;
  readonly #reuse: Reuse;
  readonly #promptTokens: number;
  /** What one running request holds that no other does, and what all on a replica share. */
  readonly #ownBytes: number;
  readonly #sharedBytes: number;
  /** A cached prompt needs a copy of any recurrent state too, which is spread over its tokens. */
  readonly #bytesPerCachedToken: number;
  readonly #hostBytesPerToken: number;
  readonly #keptBytes: number | undefined;

  constructor(demand: Demand, hardware: Hardware, deployment: Deployment) {
    const { kvRoomBytes = UNLIMITED } = hardware;
    const { design, markerTokens = 0, keptShare } = deployment;
    this.#demand = demand;
    this.#hardware = hardware;
    this.#reuse = demand.reuseUnder(design);
    this.#promptTokens = demand.promptTokens + markerTokens * demand.requests;

    const outputTokens = demand.outputTokensPerRequest ?? 0;
    const requestTokens = this.#promptTokens / demand.requests + outputTokens;
    const bytesOf = (tokens: number): number =>
      requestBytesOf(hardware, tokens, keptShare !== undefined);
    const requestBytes = bytesOf(requestTokens);
    if (requestBytes > kvRoomBytes) {
      throw new InputError(
        `one request needs ${formatBytes(requestBytes)} of KV, and a replica has ${formatBytes(kvRoomBytes)}; raise --gpus-per-replica`,
      );
    }
    // Recurrent state and the latest window belong to a request's end, which is its own.
    this.#ownBytes = bytesOf(requestTokens - this.#reuse.sharedTokens);
    this.#sharedBytes = requestBytes - this.#ownBytes;
    this.#hostBytesPerToken = requestBytesOf(hardware, requestTokens) / (requestTokens || 1);
    this.#bytesPerCachedToken = requestBytes / (requestTokens || 1);
    // The plugin lowers its share until a request fits beside it.
    this.#keptBytes = keptShare && Math.min(keptShare * kvRoomBytes, kvRoomBytes - requestBytes);
  }

  /** The fewest replicas that serve the peak with the cache that they themselves hold. */
  smallest(): Fleet {
    const { givenCaches } = this.#demand;
    const holdsGivenCaches =
      isCacheSized(this.#demand, this.#hardware) ||
      (givenCaches?.capacityTokens ?? UNLIMITED) < UNLIMITED;
    let tooFew = holdsGivenCaches ? (givenCaches?.count ?? 1) - 1 : 0;
    const withNoCache = this.#fleetWith(1, NO_HITS, NO_HITS).neededReplicas;
    let enough = Math.min(Number.MAX_SAFE_INTEGER, Math.max(tooFew + 1, Math.ceil(withNoCache)));
    while (enough - tooFew > 1) {
      const middle = tooFew + Math.floor((enough - tooFew) / 2);
      if (this.of(middle).neededReplicas <= middle) enough = middle;
      else tooFew = middle;
    }
    return this.of(enough);
  }

  of(replicas: number): Fleet {
    let fleet = this.#fleetWith(replicas, NO_HITS, NO_HITS);
    for (let round = 0; round < SETTLING_ROUNDS; round++) {
      const caches = this.#cachesOf(fleet);
      const onGpu =
        this.#keptBytes === undefined ? this.#reuse.inLru(caches) : this.#reuse.inKeptShare(caches);
      fleet = this.#fleetWith(replicas, onGpu, this.#hitsOnHost(caches));
    }
    return fleet;
  }

  #cachesOf({ replicas, runningBytes }: Fleet): Caches {
    const { givenCaches } = this.#demand;
    const { kvRoomBytes } = this.#hardware;
    if (kvRoomBytes === undefined || !isCacheSized(this.#demand, this.#hardware))
      return givenCaches ?? { count: 1, capacityTokens: UNLIMITED };
    const spareBytes = Math.max(0, kvRoomBytes - runningBytes / replicas);
    const roomTokens =
      Math.min(spareBytes, this.#keptBytes ?? UNLIMITED) / this.#bytesPerCachedToken;
    return {
      count: givenCaches?.count ?? replicas,
      capacityTokens: Math.min(roomTokens, givenCaches?.capacityTokens ?? UNLIMITED),
    };
  }

  /** The tier holds a copy of what the GPUs hold, and is of use only if loading beats computing. */
  #hitsOnHost(onGpu: Caches): Hits {
    const { host, prefill } = this.#hardware;
    const tokenBytes = this.#hostBytesPerToken;
    if (!host || host.bytesPerSecond / tokenBytes <= prefill.tokensPerSecond) return NO_HITS;
    const hostTokens = host.bytes / tokenBytes;
    return this.#keptBytes === undefined
      ? this.#reuse.inLru({ count: onGpu.count, capacityTokens: hostTokens })
      : this.#reuse.inKeptShare({ ...onGpu, hostTokens });
  }

  #fleetWith(replicas: number, onGpu: Hits, onHost: Hits): Fleet {
    const { prefill, decode, stream, host, headroom, kvRoomBytes } = this.#hardware;
    const { requests, outputTokensPerRequest = 0, peakRequestsPerSecond = 0 } = this.#demand;
    const hits = onHost.savedTokens > onGpu.savedTokens ? onHost : onGpu;
    const loadedBytes = (hits.savedTokens - onGpu.savedTokens) * this.#bytesPerCachedToken;
    const prefillTokens = this.#promptTokens - hits.savedTokens;
    const hostLoadSeconds = host ? loadedBytes / host.bytesPerSecond : 0;
    const prefillSeconds = (prefillTokens / prefill.tokensPerSecond + hostLoadSeconds) / requests;
    const decodeSeconds = decode ? outputTokensPerRequest / decode.tokensPerSecond : 0;
    const forTime = peakRequestsPerSecond * (prefillSeconds + decodeSeconds);

    // Little's law.
    const runningCount =
      peakRequestsPerSecond * (prefillSeconds + outputTokensPerRequest / stream.tokensPerSecond);
    const ownBytes = runningCount * this.#ownBytes;
    const forMemory =
      kvRoomBytes === undefined
        ? 0
        : ownBytes / (kvRoomBytes - (this.#keptBytes ?? 0) - this.#sharedBytes);

    const unmarkedShare = this.#demand.promptTokens / (this.#promptTokens || 1);
    const slower = decodeSeconds > prefillSeconds ? "decode" : "prefill";
    return {
      replicas,
      neededReplicas: Math.max(forTime, forMemory) / (1 - headroom),
      bottleneck: forMemory > forTime ? "memory" : slower,
      blockHitRatio: hits.blockHitRatio * unmarkedShare,
      prefillTokens,
      busySeconds: requests * (prefillSeconds + decodeSeconds),
      cacheBytes: onGpu.heldTokens * this.#bytesPerCachedToken,
      hostCacheBytes: onHost.heldTokens * this.#hostBytesPerToken,
      hostHitRatio: (hits.blockHitRatio - onGpu.blockHitRatio) * unmarkedShare,
      hostLoadSeconds,
      hostReplicas: loadedBytes > 0 ? replicas : 0,
      runningBytes: ownBytes + this.#sharedBytes,
    };
  }
}
