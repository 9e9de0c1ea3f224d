import { formatNumber, formatPercent, plural } from "../../../proto/report/numbers.ts";
import type { Design } from "../../design.ts";
import type { Log } from "../logs/log.ts";
import type { Totals } from "./log-sample.ts";
import type { CacheModel, CacheOptions, LogStudy } from "./log-study.ts";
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

export interface LoadOptions extends CacheOptions {
  readonly outputTokens?: number;
  readonly requestsPerSecond?: number;
  readonly peakFactor?: number;
}

/** The traffic to plan for, where it is `scale` times what the log and the options say. */
export function loggedTraffic(study: LogStudy, options: LoadOptions, scale = 1): Traffic {
  const { log, sample, givenCaches } = study;
  const growth = growthOf(study, options, scale);
  const peak = peakOf(study, options);
  const span = log.durationSeconds > 0 ? ` over ${formatNumber(log.durationSeconds)} s` : "";

  const shareOfPeak = ({ busiestMinute }: Totals): number =>
    busiestMinute.requestCount / sample.totals.busiestMinute.requestCount;
  const demandOf = (totals: Totals, modelOf: (design: Design) => CacheModel): Demand => ({
    requests: totals.requests,
    promptTokens: totals.promptTokens,
    outputTokensPerRequest: options.outputTokens ?? totals.outputTokens / totals.requests,
    peakRequestsPerSecond: peak && scale * peak * shareOfPeak(totals),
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
    peakBasis:
      (options.requestsPerSecond ?? options.peakFactor) === undefined ? "replayed" : "assumed",
    outputBasis: options.outputTokens === undefined ? "replayed" : "assumed",
    blockTokens: log.blockTokens,
    designs: study.designs,
    tenants,
    ranges: () => [
      {
        input: `Traffic, ${RANGE_WORDS}`,
        ends: RANGE_FACTORS.map((factor) => loggedTraffic(study, options, factor)),
      },
    ],
    warnings: warningsOf(log, options),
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

function reuseOf(study: LogStudy, design: Design, model: CacheModel, growth: number): Reuse {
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

/** Ten times the traffic is ten times the users, so the log's own get a tenth of the caches. */
function grown(caches: Caches, growth: number, hitsIn: (caches: Caches) => Hits): Hits {
  if (caches.capacityTokens === Number.POSITIVE_INFINITY) return hitsIn(caches);
  const count = Math.max(1, Math.round(caches.count / growth));
  const capacityTokens = (caches.count * caches.capacityTokens) / growth / count;
  const hits = hitsIn({ count, capacityTokens });
  return { ...hits, heldTokens: growth * hits.heldTokens };
}

function peakOf({ log }: LogStudy, options: LoadOptions): number | undefined {
  const { requestsPerSecond, peakFactor } = options;
  if ((requestsPerSecond ?? peakFactor) === undefined) return log.peakRequestsPerSecond;
  const ownMean = log.requestCount / log.durationSeconds;
  const ownFactor = log.peakRequestsPerSecond && log.peakRequestsPerSecond / ownMean;
  const mean = requestsPerSecond ?? ownMean;
  return Number.isFinite(mean) ? mean * (peakFactor ?? ownFactor ?? 1) : undefined;
}

function warningsOf(log: Log, { peakFactor, outputTokens }: LoadOptions): string[] {
  const warnings = [
    ...log.warnings,
    peakFactor === undefined && log.peakWarning,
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
