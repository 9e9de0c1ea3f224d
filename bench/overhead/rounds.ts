import { type Burst, type Exchange, fire, type Target } from "./burst.ts";

const LATENCY_SHARE = 0.25;
/** A round that runs this many times its expected length is cut short. */
const MAX_OVERRUN = 10;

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
    const warmUp = await fire(target, exchange, { connections, maxSeconds: warmUpSeconds });
    allSeries.push({ target, warmUp, rounds: [] });
  }

  for (let index = 0; index < rounds; index++) {
    for (const series of index % 2 === 0 ? allSeries : allSeries.toReversed()) {
      const latest = series.rounds.at(-1)?.loaded ?? series.warmUp;
      const expectedRequests = (seconds * latest.okCount) / latest.seconds;
      const eachCount = expectedRequests / exchange.script.templates.length / connections;
      const loaded = await fire(series.target, exchange, {
        connections,
        // Conversations are long when they grow or are paced, so each connection gets as many.
        conversationCount: connections * Math.max(1, Math.round(eachCount)),
        maxSeconds: MAX_OVERRUN * seconds,
      });
      const alone = { connections: 1, maxSeconds: LATENCY_SHARE * seconds };
      const single = timesLatency ? await fire(series.target, exchange, alone) : undefined;
      series.rounds.push({ loaded, single });
    }
  }
  return allSeries;
}
