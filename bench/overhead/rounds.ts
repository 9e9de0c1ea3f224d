import { type Burst, type Exchange, type Extent, fire, type Target } from "./burst.ts";

const LATENCY_SHARE = 0.25;
/** A round that runs this many times its expected length is cut short. */
const MAX_OVERRUN = 10;
const MAX_ANSWER_SECONDS = 60;

export interface Schedule {
  readonly rounds: number;
  readonly seconds: number;
  readonly connections: number;
}

export interface Round {
  readonly loaded: Burst;
  /** On one connection, since latency under full load measures only the queue. */
  readonly single: Burst;
}

export interface Series {
  readonly target: Target;
  readonly warmUp: Burst;
  readonly rounds: Round[];
}

/** Warms each target up, then gives them turns, so that the machine's drift falls on all alike. */
export async function runRounds(
  targets: readonly Target[],
  exchange: Exchange,
  { rounds, seconds, connections }: Schedule,
): Promise<Series[]> {
  const allSeries: Series[] = [];
  for (const target of targets) {
    const warmUp = await fireUntilAnswered(target, exchange, { connections, maxSeconds: seconds });
    allSeries.push({ target, warmUp, rounds: [] });
  }

  for (let index = 0; index < rounds; index++) {
    for (const series of index % 2 === 0 ? allSeries : allSeries.toReversed()) {
      const latest = series.rounds.at(-1)?.loaded ?? series.warmUp;
      const expectedCount = Math.round((seconds * latest.okCount) / latest.seconds);
      const loaded = await fireUntilAnswered(series.target, exchange, {
        connections,
        requestCount: Math.max(connections, expectedCount),
        maxSeconds: MAX_OVERRUN * seconds,
      });
      const single = await fireUntilAnswered(series.target, exchange, {
        connections: 1,
        maxSeconds: LATENCY_SHARE * seconds,
      });
      series.rounds.push({ loaded, single });
    }
  }
  return allSeries;
}

/** On a busy machine, a short turn can end before its first reply. */
async function fireUntilAnswered(
  target: Target,
  exchange: Exchange,
  extent: Extent,
): Promise<Burst> {
  const burst = await fire(target, exchange, extent);
  if (burst.okCount > 0 || Object.keys(burst.failures).length > 0) return burst;
  const { connections } = extent;
  return fire(target, exchange, {
    connections,
    requestCount: connections,
    maxSeconds: MAX_ANSWER_SECONDS,
  });
}
