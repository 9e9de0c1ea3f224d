import { isFromServer } from "./observables.ts";
import type { Arm, Trial, Values } from "./samples.ts";

/** One observable's values in each arm. */
export interface Series extends Record<Arm, readonly number[]> {
  readonly name: string;
  /** The hit less the miss, for each whole pair in turn. */
  readonly differences: readonly number[];
}

/** An observable's value in one reply. A counter that the server left out is itself a sign, so is 0. */
export function valueIn(values: Values, name: string): number | undefined {
  if (Object.hasOwn(values, name)) return values[name];
  return isFromServer(name) ? 0 : undefined;
}

const MAX_OBSERVABLES = 64;
/** Each observable, its absence, and failure. */
export const MAX_SERIES = 2 * MAX_OBSERVABLES + 1;

/** An interruption can leave half a pair, which is no pair. */
export function pairsOf(trials: readonly Trial[]): Record<Arm, Trial>[] {
  const paired = trials.filter(({ pair }) => pair !== undefined);
  const misses = new Map(paired.filter(({ arm }) => arm === "miss").map((one) => [one.pair, one]));
  // In the order that they were planned, which no arm's place in time has a part in.
  return paired
    .sort((left, right) => (left.pair ?? 0) - (right.pair ?? 0))
    .flatMap((hit) => {
      const miss = misses.get(hit.pair);
      return hit.arm === "hit" && miss ? { hit, miss } : [];
    });
}

/** Every observable of one comparison's trials. So is failing, or lacking one, if any trial did. */
export function seriesOf(trials: readonly Trial[]): Series[] {
  const pairs = pairsOf(trials);
  const seriesBy = (name: string, read: (trial: Trial) => number | undefined): Series => {
    const valuesOf = (arm: Arm): number[] =>
      trials.flatMap((trial) => (trial.arm === arm ? (read(trial) ?? []) : []));
    const differences = pairs.flatMap((pair) => {
      const [hit, miss] = [read(pair.hit), read(pair.miss)];
      return hit === undefined || miss === undefined ? [] : hit - miss;
    });
    return { name, hit: valuesOf("hit"), miss: valuesOf("miss"), differences };
  };
  const names = new Set(trials.flatMap(({ values = {} }) => Object.keys(values)));
  const series: Series[] = [];
  for (const name of [...names].slice(0, MAX_OBSERVABLES)) {
    series.push(seriesBy(name, ({ values }) => values && valueIn(values, name)));
    if (trials.some(({ values }) => values && valueIn(values, name) === undefined)) {
      series.push(
        seriesBy(
          `${name}_missing`,
          ({ values }) => values && Number(valueIn(values, name) === undefined),
        ),
      );
    }
  }
  if (trials.some(({ values }) => values === undefined)) {
    series.push(seriesBy("trial_failed", ({ values }) => Number(values === undefined)));
  }
  return series;
}
