import {
  BARE_PROXY,
  DIRECT,
  GATEWAY,
  GATEWAYS,
  OWN_TARGETS,
  SALTED_GATEWAY,
  UNFILLED_GATEWAY,
} from "./names.ts";
import { addOutcome, type Outcomes } from "./reply-check.ts";
import type { Series } from "./rounds.ts";
import { ratioOf, type Spread, spreadOf } from "./spread.ts";

export interface Figures {
  readonly target: string;
  readonly cpuUsPerRequest: Spread | null;
  readonly cpuOverBareProxy: Spread | null;
  readonly requestsPerSecond: Spread | null;
  readonly requestsOverBareProxy: Spread | null;
  readonly addedLatencyMs: Spread | null;
  readonly residentBytes: Spread | null;
  /** For paced streams. It includes each token's share of opening and ending its stream. */
  readonly cpuUsPerToken?: Spread | null;
  /** Of the median stream. A target that falls behind the mock's rate has had a lighter load. */
  readonly tokensPerSecond?: Spread | null;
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

/** One of our gateways, as a multiple of a peer or of another checkout. */
export interface Comparison {
  readonly target: string;
  readonly peer: string;
  readonly cpuOverPeer: Spread | null;
  readonly requestsOverPeer: Spread | null;
}

type Rounds = Pick<Series, "rounds">;

export function figuresOf(allSeries: readonly Series[], pacedTokens?: number): Figures[] {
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
    ...(pacedTokens !== undefined && {
      cpuUsPerToken: spreadOf(cpuPerRequest(series).map((cpuUs) => cpuUs / pacedTokens)),
      tokensPerSecond: spreadOf(
        series.rounds.map(({ loaded }) => (1000 * pacedTokens) / loaded.medianMs),
      ),
    }),
    okCount: series.rounds.reduce((sum, { loaded }) => sum + loaded.okCount, 0),
    failures: failuresOf(series),
  }));
}

export function comparisonsOf(allSeries: readonly Series[]): Comparison[] {
  const gateways = allSeries.filter(({ target }) => GATEWAYS.includes(target.name));
  const peers = allSeries.filter(({ target }) => !OWN_TARGETS.includes(target.name));
  return peers.flatMap((peer) =>
    gateways.map((gateway) => ({
      target: gateway.target.name,
      peer: peer.target.name,
      cpuOverPeer: ratioOf(cpuPerRequest(gateway), cpuPerRequest(peer)),
      requestsOverPeer: ratioOf(requestRates(gateway), requestRates(peer)),
    })),
  );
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

function bytesPerReply({ rounds }: Rounds): number[] {
  return rounds.map(({ loaded }) => loaded.okBytes / loaded.okCount);
}

/** A target that was not chosen has no rounds, so nothing is compared with it. */
function seriesNamed(allSeries: readonly Series[], name: string): Rounds {
  return allSeries.find(({ target }) => target.name === name) ?? { rounds: [] };
}

function cpuPerRequest({ rounds }: Rounds): number[] {
  return rounds.map(({ loaded }) => (loaded.cpuUs ?? Number.NaN) / loaded.okCount);
}

function requestRates({ rounds }: Rounds): number[] {
  return rounds.map(({ loaded }) => loaded.okCount / loaded.seconds);
}

function addedLatencies({ rounds }: Rounds, baseline: Rounds): number[] {
  return rounds.map(
    ({ single }, index) =>
      (single?.medianMs ?? Number.NaN) - (baseline.rounds[index]?.single?.medianMs ?? Number.NaN),
  );
}

function failuresOf({ warmUp, rounds }: Series): Outcomes {
  const bursts = [
    warmUp,
    ...rounds.flatMap(({ loaded, single }) => (single ? [loaded, single] : [loaded])),
  ];
  const total: Outcomes = {};
  for (const { failures } of bursts) {
    for (const [outcome, count] of Object.entries(failures)) addOutcome(total, outcome, count);
  }
  return total;
}
