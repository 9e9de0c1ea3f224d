import { crc32 } from "node:zlib";
import { isPerUser, resolveDomain, type Scope } from "../../../kvcache/domain.ts";
import type { Design } from "../../design.ts";
import type { Log, LoggedRequest } from "../logs/log.ts";
import { Peaks } from "../logs/peaks.ts";
import { scramble } from "../logs/segments/segments.ts";

/** A log with more segments is sampled down to about this many, for each design. */
const SAMPLE_SEGMENTS = 300_000;
const MAX_TENANTS = 10_000;
const MAX_PUBLIC_SEGMENTS = 200_000;

export interface Arrival {
  readonly atMs: number;
  readonly conversation: number;
  /** Absent once there are too many to count. */
  readonly tenant: Totals | undefined;
}

/** What a hit on a segment is worth. Both are 0 in a reply, which is only stored. */
export interface Worth {
  /** Towards the hit ratio. */
  readonly hitTokens: number;
  /** In prefill. It is less where a format counts a last partial block as whole. */
  readonly savedTokens: number;
}

/** One request's use of one segment. Those of a request stand together, tail first. */
export interface Access extends Worth {
  readonly arrival: Arrival;
  /** Equal where both the text and the sharing domain are. */
  readonly key: number;
  readonly tokens: number;
  readonly isPublic: boolean;
  /** More users would bring no more copies of it. */
  readonly isCommon: boolean;
}

/** A segment of a public prompt, which the plugin pins on every replica. */
export interface Pin {
  readonly segment: Segment;
  useCount: number;
}

/** Exact sums, over the whole log or over one tenant's requests. */
export class Totals {
  requests = 0;
  promptTokens = 0;
  outputTokens = 0;
  /** The hit ratio's denominator. */
  askedTokens = 0;
  /** What would be gained if every segment hit, and if only the public ones did. */
  readonly all = { hitTokens: 0, savedTokens: 0 };
  readonly public = { hitTokens: 0, savedTokens: 0 };
  readonly peaks = new Peaks();

  add(request: LoggedRequest, segments: readonly Segment[]): void {
    this.requests++;
    this.promptTokens += request.promptTokens;
    this.outputTokens += request.outputTokens;
    const segmentTokens = request.tokens
      .slice(0, request.promptSegments)
      .reduce((sum, tokens) => sum + tokens, 0);
    this.askedTokens += Math.max(segmentTokens, request.promptTokens);
    for (const segment of segments) {
      addWorth(this.all, segment);
      if (segment.isPublic) addWorth(this.public, segment);
    }
    this.peaks.add(request.atMs);
  }
}

export function addWorth(sum: { hitTokens: number; savedTokens: number }, worth: Worth): void {
  sum.hitTokens += worth.hitTokens;
  sum.savedTokens += worth.savedTokens;
}

export interface LogSample {
  /** The share of distinct segments that were kept, each with all of its uses. */
  readonly rate: number;
  readonly totals: Totals;
  /** Empty where there are too many. */
  readonly tenants: readonly Totals[];
  /** The most used first. */
  readonly pins: readonly Pin[];
  accessesUnder(design: Design): readonly Access[];
}

interface Segment extends Worth {
  readonly id: number;
  readonly tokens: number;
  readonly isPublic: boolean;
}

/** Reads the log once, and keeps what is needed to model any number of caches of any size. */
export async function sampleLog(
  log: Log,
  designs: readonly Design[],
  maxSegments: number = SAMPLE_SEGMENTS,
): Promise<LogSample> {
  const rate = Math.min(1, maxSegments / log.segmentCount);
  const totals = new Totals();
  const tenants = new Map<string, Totals>();
  const pins = new Map<number, Pin>();
  const cached = designs.filter(({ scope, isPadded }) => scope !== "request" && !isPadded);
  const samples = cached.map((design) => ({ design, accesses: [] as Access[] }));
  const scopes = [...new Set(cached.map(({ scope }) => scope))];

  await log.read("Following each prefix", (request) => {
    const segments = segmentsOf(request, log.blockTokens);
    const { tenant: name } = request.identity;
    if (!tenants.has(name) && tenants.size <= MAX_TENANTS) tenants.set(name, new Totals());
    const tenant = tenants.get(name);
    tenant?.add(request, segments);
    totals.add(request, segments);

    const arrival = { atMs: request.atMs, conversation: hashOf(request.conversation), tenant };
    const domains = scopes.map((scope) => domainOf(request, scope, totals.requests));
    const partition = hashOf(`public ${request.partition}`);
    for (const segment of segments.filter(({ isPublic }) => isPublic)) {
      const key = mix(segment.id, partition);
      const pin = pins.get(key) ?? { segment, useCount: 0 };
      if (pin.useCount++ === 0 && pins.size < MAX_PUBLIC_SEGMENTS) pins.set(key, pin);
    }
    for (const { design, accesses } of samples) {
      const sharesOpenings = design.hasPublicPartition || !isPerUser(design.scope);
      const domain = domains[scopes.indexOf(design.scope)] ?? 0;
      for (const { id, tokens, hitTokens, savedTokens, isPublic: isRegistered } of segments) {
        const isPublic = isRegistered && design.hasPublicPartition;
        const owner = isPublic ? partition : domain;
        // A second hash chooses the sample, so that the kept keys still use all of their bits.
        if ((mix(id, ~owner) >>> 0) / 2 ** 32 >= rate) continue;
        const key = mix(id, owner);
        const isCommon = isRegistered && sharesOpenings;
        accesses.push({ arrival, key, tokens, hitTokens, savedTokens, isPublic, isCommon });
      }
    }
  });

  return {
    rate,
    totals,
    tenants: tenants.size > MAX_TENANTS ? [] : [...tenants.values()],
    pins: [...pins.values()].sort((left, right) => right.useCount - left.useCount),
    accessesUnder: ({ scope, hasPublicPartition }) =>
      samples.find(
        ({ design }) => design.scope === scope && design.hasPublicPartition === hasPublicPartition,
      )?.accesses ?? [],
  };
}

/** Tail first, as engines evict. A segment owns the cache blocks that end inside it. */
function segmentsOf(request: LoggedRequest, blockTokens: number): Segment[] {
  const { promptTokens } = request;
  const segments: Segment[] = [];
  let position = 0;
  let start = 0;
  for (const [index, id] of request.ids.entries()) {
    position += request.tokens[index] ?? 0;
    const end = position - (position % blockTokens);
    if (end === start) continue;
    const isPrompt = index < request.promptSegments;
    segments.push({
      id,
      tokens: end - start,
      hitTokens: isPrompt ? end - start : 0,
      savedTokens: isPrompt ? Math.min(end, promptTokens) - Math.min(start, promptTokens) : 0,
      isPublic: index < request.publicSegments,
    });
    start = end;
  }
  return segments.reverse();
}

function domainOf(request: LoggedRequest, scope: Scope, requestNumber: number): number {
  const narrowing = { session: request.namedSession };
  const resolved = resolveDomain("plan", { scope, identity: request.identity, narrowing });
  // The gateway draws a one-request domain at random, and a plan must come out the same each time.
  return hashOf(resolved.scope === "request" ? `request ${requestNumber}` : resolved.domain);
}

function hashOf(text: string): number {
  return scramble(crc32(text));
}

function mix(id: number, owner: number): number {
  return scramble(scramble(scramble(id | 0) ^ (id / 2 ** 32)) ^ owner);
}
