import { mean } from "../stats/sum.ts";
import type { Observable } from "./judge.ts";
import { isFromServer } from "./observables.ts";
import type { Trial, Values } from "./samples.ts";
import { valueIn } from "./series.ts";

/** Below this gap between the arms, one reply cannot be called a hit or a miss. */
const MIN_SEPARATION = 0.7;
/** There are at least three requests for each replica, so most of them must be hits. */
const MAX_COLD_SHARE = 0.5;

/**
 * How many replicas the victim's varied requests reach. Each replica computes a secret once, so that
 * is the number of cold replies among them. The control's own arms say what a cold reply looks like.
 * Noise lowers the figure, which errs towards `inconclusive`.
 */
export function replicasReached(
  controlTrials: readonly Trial[],
  observables: readonly Observable[],
  replicas: number,
): number | undefined {
  const sign = surestSign(observables);
  const spreads = controlTrials.flatMap(({ spread }) => (spread ? [spread] : []));
  if (sign === undefined || spreads.length < 2) return undefined;

  const { name, hitMedian, missMedian } = sign;
  const isCold = (reply: Values): boolean => {
    const value = valueIn(reply, name) ?? hitMedian;
    return Math.abs(value - missMedian) < Math.abs(value - hitMedian);
  };
  const coldShareIn = (arm: string): number =>
    mean(
      controlTrials.flatMap((trial) =>
        trial.arm === arm && trial.values ? Number(isCold(trial.values)) : [],
      ),
    );
  if (coldShareIn("miss") - coldShareIn("hit") < MIN_SEPARATION) return undefined;

  const coldCounts = spreads.map((replies) => replies.filter(isCold).length);
  const requestCount = mean(spreads.map((replies) => replies.length));
  // If every reply looks cold, slow connections are being taken for misses.
  if (mean(coldCounts) > MAX_COLD_SHARE * requestCount) return undefined;
  const reached = mean(coldCounts) - strayColdCount(coldCounts, requestCount, replicas);
  return reached > 0 ? reached : undefined;
}

/** A counter is surer than any time, since these requests also pay for a new connection. */
function surestSign(observables: readonly Observable[]): Observable | undefined {
  const signs = observables
    .filter(({ isLeak, ksDistance }) => isLeak && ksDistance >= MIN_SEPARATION)
    .toSorted((left, right) => right.ksDistance - left.ksDistance);
  return signs.find(({ name }) => isFromServer(name) && /cach/i.test(name)) ?? signs[0];
}

/**
 * How many of a trial's cold replies are not a replica's first: a slow hit, or an entry that was
 * lost. First replies number nearly the same in every trial, while strays come at random, so the
 * variance gives them away. The hit arm cannot: it has one reply a trial, and that reply is truly
 * cold whenever it meets a replica that the victim left out.
 */
function strayColdCount(
  coldCounts: readonly number[],
  requestCount: number,
  replicas: number,
): number {
  const leftOutChance = (1 - 1 / replicas) ** requestCount;
  const chanceVariance = replicas * leftOutChance * (1 - leftOutChance);
  const excess = Math.max(0, variance(coldCounts) - chanceVariance);
  // Strays are binomial, with a variance of strays × warm / (strays + warm).
  const warmCount = requestCount - mean(coldCounts);
  return excess < warmCount ? (excess * warmCount) / (warmCount - excess) : requestCount;
}

function variance(values: readonly number[]): number {
  const centre = mean(values);
  return values.reduce((sum, value) => sum + (value - centre) ** 2, 0) / (values.length - 1);
}
