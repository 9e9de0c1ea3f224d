import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import { MIN_SOUND_COUNT } from "../logs/peaks.ts";
import type { Totals } from "./log-sample.ts";
import type { LogStudy } from "./log-study.ts";

export interface PeakOptions {
  readonly requestsPerSecond?: number;
  readonly peakFactor?: number;
}

export interface Peak {
  readonly requestsPerSecond: number;
  /** Over the mean. */
  readonly factor: number;
  /** Where a factor that nobody gave came from. */
  readonly warning?: string;
  /** One tenant's own peak, as a share of this one. */
  shareOf(tenant: Totals): number;
}

/** The rate to size for. Nothing if neither the log nor the options give a rate. */
export function peakOf({ log, sample }: LogStudy, options: PeakOptions): Peak | undefined {
  const { durationSeconds, peakRequestsPerSecond: ownPeak } = log;
  const { totals } = sample;
  const ownMean = ownPeak && log.requestCount / durationSeconds;
  const mean = options.requestsPerSecond ?? ownMean;
  if (mean === undefined) return undefined;
  const growth = mean / (ownMean ?? mean);

  /** In a minute, at the planned rate. */
  const rushOf = ({ peaks }: Totals): number => {
    if (growth <= 1) return growth * peaks.busiestMinuteCount;
    const { requestCount, minutes } = peaks.soundWindow(durationSeconds);
    return Math.max(peaks.busiestMinuteCount, (growth * requestCount) / minutes);
  };
  const ownFactor = ownPeak && ownMean ? ownPeak / ownMean : 1;
  const grownFactor = growth > 1 ? Math.max(1, rushOf(totals) / 60 / mean) : ownFactor;
  const factor = options.peakFactor ?? grownFactor;
  const isInferred = ownMean && options.requestsPerSecond && options.peakFactor === undefined;
  return {
    requestsPerSecond: mean * factor,
    factor,
    warning: isInferred ? warningOf(factor, growth > 1, totals, durationSeconds) : undefined,
    shareOf: (tenant) => rushOf(tenant) / rushOf(totals),
  };
}

function warningOf(factor: number, isGrown: boolean, { peaks }: Totals, seconds: number): string {
  const { minutes, requestCount } = isGrown
    ? peaks.soundWindow(seconds)
    : { minutes: 1, requestCount: peaks.busiestMinuteCount };
  const window = minutes === 1 ? "minute" : `${formatNumber(minutes)} minutes`;
  const doubt = requestCount < MIN_SOUND_COUNT ? " So few may be chance." : "";
  return `The peak is taken as ${formatNumber(factor)} times the mean, from the log's busiest ${window} (${plural(requestCount, "request")}).${doubt} See --peak-factor.`;
}
