import { formatNumber, formatPercent, plural } from "../../../proto/report/numbers.ts";
import type { Design } from "../../design.ts";
import type { Log } from "../logs/log.ts";
import type { Totals } from "./log-sample.ts";
import type { CacheModel, CacheOptions, LogStudy } from "./log-study.ts";
import { type Peak, type PeakOptions, peakOf } from "./peak.ts";
import {
  type Caches,
  type Demand,
  type Hits,
  noReuse,
  RANGE_FACTORS,
  RANGE_WORDS,
  type Reuse,
  type TenantDemand,
  type Traffic,
} from "./traffic.ts";

export interface LoadOptions extends CacheOptions, PeakOptions {
  readonly outputTokens?: number;
}

interface Variation {
  /** The traffic is this many times what the log and the options say. */
  readonly scale?: number;
  /** Of the log's `otherReadings`. */
  readonly readings?: readonly LogStudy[];
}

/** How the planned traffic compares with the log's. */
interface Growth {
  /** How many times the log's own users there are. */
  readonly users: number;
  /** How much busier than their mean the added ones are, at the time that is sized for. */
  readonly rush: number;
}

/** The traffic to plan for. */
export function loggedTraffic(
  study: LogStudy,
  options: LoadOptions,
  { scale = 1, readings = [] }: Variation = {},
): Traffic {
  const { log, sample, givenCaches } = study;
  const peak = peakOf(study, options);
  const growth = {
    users: growthOf(study, options, scale),
    rush: (options.requestsPerSecond && peak?.factor) ?? 1,
  };
  const span = log.durationSeconds > 0 ? ` over ${formatNumber(log.durationSeconds)} s` : "";

  const demandOf = (totals: Totals, modelOf: (design: Design) => CacheModel): Demand => ({
    requests: totals.requests,
    promptTokens: totals.promptTokens,
    outputTokensPerRequest: options.outputTokens ?? totals.outputTokens / totals.requests,
    peakRequestsPerSecond: peak && scale * peak.requestsPerSecond * peak.shareOf(totals),
    givenCaches,
    reuseUnder: (design) => reuseOf(study, design, modelOf(design), growth),
  });
  const tenants = (): TenantDemand[] => {
    const design = study.designs.find(({ name }) => name === "tenant");
    if (design === undefined || sample.tenants.length < 2) return [];
    // Every tenant would be given all of them.
    if (givenCaches && givenCaches.count > 1) return [];
    return [...study.tenantModels(design)].map(([totals, model]) => ({
      demand: demandOf(totals, () => model),
      count: 1,
    }));
  };
  return {
    ...demandOf(sample.totals, (design) => study.modelOf(design)),
    description: `${plural(log.requestCount, "request")}${span}, from ${log.title}`,
    basis: "replayed",
    peakFactor: peak?.factor,
    peakBasis:
      (options.requestsPerSecond ?? options.peakFactor) === undefined ? "replayed" : "assumed",
    outputBasis: options.outputTokens === undefined ? "replayed" : "assumed",
    blockTokens: log.blockTokens,
    designs: study.designs,
    tenants,
    ranges: () => [
      {
        input: `Traffic, ${RANGE_WORDS}`,
        ends: RANGE_FACTORS.map((scale) => loggedTraffic(study, options, { scale })),
      },
      {
        input: "What prompts share, which the log's lengths do not show",
        ends: readings.map((reading) => loggedTraffic(reading, options)),
        areReadings: true,
      },
    ],
    warnings: warningsOf(log, options, peak),
    hidesSharing: log.hidesSharing,
    assumptions: [...assumptionsOf(study, options), ...log.assumptions],
  };
}

/** How many times the log's own users compete for the caches. */
function growthOf({ log, givenCaches }: LogStudy, options: LoadOptions, scale: number): number {
  if (givenCaches || log.durationSeconds === 0) return 1;
  const ownRate = log.requestCount / log.durationSeconds;
  return scale * ((options.requestsPerSecond ?? ownRate) / ownRate);
}

function reuseOf(study: LogStudy, design: Design, model: CacheModel, growth: Growth): Reuse {
  const basis = study.log.assumedDesigns.includes(design.name) ? "assumed" : "replayed";
  if (design.scope === "request") return noReuse(basis);
  const count = study.givenCaches?.count ?? 1;
  return {
    basis,
    sharedTokens: 0,
    inLru: (caches) => grown(caches, growth, (share) => model.inLru(share)),
    inKeptShare: (caches) => grown(caches, growth, (share) => model.inKeptShare(share)),
    curve: () =>
      study.curveCapacities().map((capacityTokens) => ({
        capacityTokens,
        blockHitRatio: model.inLru({ count, capacityTokens }).blockHitRatio,
      })),
  };
}

/** With ten times the users, the log's own get a tenth of the caches, or share one with the rest. */
function grown(caches: Caches, { users, rush }: Growth, hitsIn: (caches: Caches) => Hits): Hits {
  if (caches.capacityTokens === Number.POSITIVE_INFINITY) return hitsIn(caches);
  const count = Math.max(1, Math.round(caches.count / users));
  const load = (users * count) / caches.count;
  const crowding = load > 1 ? 1 + (load - 1) * rush : load;
  const hits = hitsIn({ ...caches, count, crowding });
  return { ...hits, heldTokens: (hits.heldTokens * caches.count) / count };
}

function warningsOf(
  log: Log,
  { peakFactor, outputTokens }: LoadOptions,
  peak: Peak | undefined,
): string[] {
  const warnings = [
    ...log.warnings,
    peakFactor === undefined && (log.peakWarning ?? peak?.warning),
    outputTokens === undefined &&
      log.outputTokens === 0 &&
      "The log shows no replies, so decoding is counted as free. Give --output-tokens.",
  ];
  return warnings.filter((text) => typeof text === "string");
}

function assumptionsOf({ log, sample, givenCaches }: LogStudy, options: LoadOptions): string[] {
  const { capacityBlocks, idleTtlSeconds, requestsPerSecond } = options;
  const size = capacityBlocks === undefined ? "any size" : plural(capacityBlocks, "block");
  const expiry =
    idleTtlSeconds === undefined ? "stay until evicted" : `expire after ${idleTtlSeconds} s`;
  const assumptions = [
    `The log is replayed from cold, in blocks of ${plural(log.blockTokens, "token")}, and the peak has its mean request and its mean hit ratio.`,
    `Idle blocks ${expiry}, and eviction is ${options.budgets ? "by the default budgets" : "one LRU on each replica"}.`,
    givenCaches &&
      `Hits are those of ${plural(givenCaches.count, "cache")} of ${size}, as given, at the log's own rate, however large the fleet.`,
    requestsPerSecond !== undefined &&
      !givenCaches &&
      "A rate above the log's means more users of the same kind, who compete for the cache.",
    sample.rate < 1 &&
      !options.budgets &&
      `Misses are estimated from ${formatPercent(sample.rate)} of the distinct prefixes, chosen by hash, so hit ratios within half a point are a tie.`,
  ];
  return assumptions.filter((text) => typeof text === "string");
}
