import { addOutcome, type Outcomes } from "./reply-check.ts";
import type { Series } from "./rounds.ts";
import { ratioOf, type Spread, spreadOf } from "./spread.ts";

export const DIRECT = "direct";
export const BARE_PROXY = "bare-proxy";
export const GATEWAY = "kvfence";
/** The same gateway with `publicMode: copy`, which has nothing to prove. */
export const SALTED_GATEWAY = "kvfence-salted";
/** That gateway again, for streams, under a policy with `obfuscation: false`. */
export const UNFILLED_GATEWAY = "kvfence-unfilled";

export interface Figures {
  readonly target: string;
  readonly cpuUsPerRequest: Spread | null;
  readonly cpuOverBareProxy: Spread | null;
  readonly requestsPerSecond: Spread | null;
  readonly requestsOverBareProxy: Spread | null;
  readonly addedLatencyMs: Spread | null;
  readonly residentBytes: Spread | null;
  readonly okCount: number;
  /** Those of the warm-up too. */
  readonly failures: Outcomes;
}

/** What it costs the gateway to prove each request on a public prompt. */
export interface ProofPrice {
  readonly cpuOverSalted: Spread | null;
  readonly addedLatencyMs: Spread | null;
}

/** What it costs the gateway to hide token lengths. */
export interface ObfuscationPrice {
  readonly cpuOverUnfilled: Spread | null;
  readonly bytesOverUnfilled: Spread | null;
}

export function figuresOf(allSeries: readonly Series[]): Figures[] {
  const bareProxy = seriesNamed(allSeries, BARE_PROXY);
  const direct = seriesNamed(allSeries, DIRECT);

  return allSeries.map((series) => ({
    target: series.target.name,
    cpuUsPerRequest: spreadOf(cpuPerRequest(series)),
    cpuOverBareProxy: ratioOf(cpuPerRequest(series), cpuPerRequest(bareProxy)),
    requestsPerSecond: spreadOf(requestRates(series)),
    requestsOverBareProxy: ratioOf(requestRates(series), requestRates(bareProxy)),
    addedLatencyMs: spreadOf(addedLatencies(series, direct)),
    residentBytes: spreadOf(series.rounds.map(({ loaded }) => loaded.residentBytes ?? Number.NaN)),
    okCount: series.rounds.reduce((sum, { loaded }) => sum + loaded.okCount, 0),
    failures: failuresOf(series),
  }));
}

export function proofPriceOf(allSeries: readonly Series[]): ProofPrice {
  const proving = seriesNamed(allSeries, GATEWAY);
  const salted = seriesNamed(allSeries, SALTED_GATEWAY);
  return {
    cpuOverSalted: ratioOf(cpuPerRequest(proving), cpuPerRequest(salted)),
    addedLatencyMs: spreadOf(addedLatencies(proving, salted)),
  };
}

export function obfuscationPriceOf(allSeries: readonly Series[]): ObfuscationPrice {
  const filled = seriesNamed(allSeries, SALTED_GATEWAY);
  const unfilled = seriesNamed(allSeries, UNFILLED_GATEWAY);
  return {
    cpuOverUnfilled: ratioOf(cpuPerRequest(filled), cpuPerRequest(unfilled)),
    bytesOverUnfilled: ratioOf(bytesPerReply(filled), bytesPerReply(unfilled)),
  };
}

function bytesPerReply({ rounds }: Series): number[] {
  return rounds.map(({ loaded }) => loaded.okBytes / loaded.okCount);
}

function seriesNamed(allSeries: readonly Series[], name: string): Series {
  const series = allSeries.find(({ target }) => target.name === name);
  if (series === undefined) throw new Error(`${name} was not measured`);
  return series;
}

function cpuPerRequest({ rounds }: Series): number[] {
  return rounds.map(({ loaded }) => (loaded.cpuUs ?? Number.NaN) / loaded.okCount);
}

function requestRates({ rounds }: Series): number[] {
  return rounds.map(({ loaded }) => loaded.okCount / loaded.seconds);
}

function addedLatencies({ rounds }: Series, baseline: Series): number[] {
  return rounds.map(
    ({ single }, index) =>
      single.medianMs - (baseline.rounds[index]?.single.medianMs ?? Number.NaN),
  );
}

function failuresOf({ warmUp, rounds }: Series): Outcomes {
  const bursts = [warmUp, ...rounds.flatMap(({ loaded, single }) => [loaded, single])];
  const total: Outcomes = {};
  for (const { failures } of bursts) {
    for (const [outcome, count] of Object.entries(failures)) addOutcome(total, outcome, count);
  }
  return total;
}
