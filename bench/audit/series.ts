import { isFromServer } from "./observables.ts";
import type { Arm, Trial, Values } from "./samples.ts";

/** One observable's values in each arm. */
export interface Series extends Record<Arm, readonly number[]> {
  readonly name: string;
}

/** An observable's value in one reply. A counter that the server left out is itself a sign, so is 0. */
export function valueIn(values: Values, name: string): number | undefined {
  if (Object.hasOwn(values, name)) return values[name];
  return isFromServer(name) ? 0 : undefined;
}

const MAX_OBSERVABLES = 64;

/** Every observable of one comparison's trials. So is failing, or lacking one, if any trial did. */
export function seriesOf(trials: readonly Trial[]): Series[] {
  const seriesBy = (name: string, read: (trial: Trial) => number | undefined): Series => {
    const valuesOf = (arm: Arm): number[] =>
      trials.flatMap((trial) => (trial.arm === arm ? (read(trial) ?? []) : []));
    return { name, hit: valuesOf("hit"), miss: valuesOf("miss") };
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
