import { type Burst, type Exchange, fire, type Target } from "./burst.ts";

const LATENCY_SHARE = 0.25;
/** A burst that ends on a count is cut short if it runs this much longer than expected. */
const MAX_OVERRUN_SECONDS = 120;

export interface Schedule {
  readonly rounds: number;
  readonly seconds: number;
  readonly warmUp?: number;
  readonly connections: number;
}

export interface Round {
  readonly loaded: Burst;
  /** On one connection, since latency under full load measures only the queue. */
  readonly single?: Burst;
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
  { rounds, seconds, warmUp: warmUpSeconds = seconds, connections }: Schedule,
  timesLatency: boolean,
): Promise<Series[]> {
  const allSeries: Series[] = [];
  for (const target of targets) {
    const warmUp = await fireFor(warmUpSeconds, target, exchange, connections);
    allSeries.push({ target, warmUp, rounds: [] });
  }

  for (let index = 0; index < rounds; index++) {
    for (const series of index % 2 === 0 ? allSeries : allSeries.toReversed()) {
      const latest = series.rounds.at(-1)?.loaded ?? series.warmUp;
      const expectedRequests = (seconds * latest.okCount) / latest.seconds;
      const eachCount = expectedRequests / exchange.script.templates.length / connections;
      const loaded = await fire(series.target, exchange, {
        connections,
        conversationCount: Math.max(1, Math.round(eachCount)),
        maxSeconds: seconds + MAX_OVERRUN_SECONDS,
      });
      const single = timesLatency
        ? await fireFor(LATENCY_SHARE * seconds, series.target, exchange, 1)
        : undefined;
      series.rounds.push({ loaded, single });
    }
  }
  return allSeries;
}

/** Or for one conversation each, if those are long or the time ends before the first reply. */
async function fireFor(
  maxSeconds: number,
  target: Target,
  exchange: Exchange,
  connections: number,
): Promise<Burst> {
  if (!exchange.isLong) {
    const burst = await fire(target, exchange, { connections, maxSeconds });
    if (burst.okCount > 0 || Object.keys(burst.failures).length > 0) return burst;
  }
  const once = { connections, conversationCount: 1, maxSeconds: MAX_OVERRUN_SECONDS };
  return fire(target, exchange, once);
}
