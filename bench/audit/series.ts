import { SERVER_PREFIXES } from "./observables.ts";
import type { Arm, Trial, Values } from "./samples.ts";

/** One observable's values in each arm. */
export interface Series extends Record<Arm, readonly number[]> {
  readonly name: string;
}

/** An observable's value in one reply. A counter that the server left out is itself a sign, so is 0. */
export function valueIn(values: Values, name: string): number | undefined {
  if (Object.hasOwn(values, name)) return values[name];
  return SERVER_PREFIXES.some((prefix) => name.startsWith(prefix)) ? 0 : undefined;
}

const MAX_OBSERVABLES = 64;

/** Every observable of one comparison's trials. If any failed, failing is an observable too. */
export function seriesOf(trials: readonly Trial[]): Series[] {
  const seriesBy = (name: string, read: (trial: Trial) => number | undefined): Series => {
    const valuesOf = (arm: Arm): number[] =>
      trials.flatMap((trial) => (trial.arm === arm ? (read(trial) ?? []) : []));
    return { name, hit: valuesOf("hit"), miss: valuesOf("miss") };
  };
  const names = new Set(trials.flatMap(({ values = {} }) => Object.keys(values)));
  const series = [...names]
    .slice(0, MAX_OBSERVABLES)
    .map((name) => seriesBy(name, ({ values }) => values && valueIn(values, name)));
  if (trials.some(({ values }) => values === undefined)) {
    series.push(seriesBy("trial_failed", ({ values }) => Number(values === undefined)));
  }
  return series;
}
