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
  // A name such as `constructor` finds something inherited, which is no number.
  const value = values[name];
  if (typeof value === "number") return value;
  return isFromServer(name) ? 0 : undefined;
}

const MAX_OBSERVABLES = 64;
/** Each observable, its absence, and failure. */
export const MAX_SERIES = 2 * MAX_OBSERVABLES + 1;

/** An interruption can leave half a pair, which is no pair. */
export function pairsOf(trials: readonly Trial[]): Record<Arm, Trial>[] {
  const misses = new Map<Trial["pair"], Trial>();
  for (const trial of trials) if (trial.arm === "miss") misses.set(trial.pair, trial);
  const pairs: Record<Arm, Trial>[] = [];
  for (const hit of trials) {
    const miss = hit.arm === "hit" && hit.pair !== undefined && misses.get(hit.pair);
    if (miss) pairs.push({ hit, miss });
  }
  // In the order that they were planned, which no arm's place in time has a part in.
  return pairs.sort((left, right) => (left.hit.pair ?? 0) - (right.hit.pair ?? 0));
}

/** Every observable of one comparison's trials. So is failing, or lacking one, if any trial did. */
export function seriesOf(trials: readonly Trial[]): Series[] {
  const pairs = pairsOf(trials);
  const names = new Set<string>();
  for (const { values } of trials) for (const name in values) names.add(name);
  const doneCount = trials.filter(({ values }) => values !== undefined).length;

  const series: Series[] = [];
  const add = (name: string, read: Reader): Series => {
    const one = { name, ...valuesOf(trials, read), differences: differencesOf(pairs, read) };
    series.push(one);
    return one;
  };
  for (const name of [...names].slice(0, MAX_OBSERVABLES)) {
    const { hit, miss } = add(name, (values) => values && valueIn(values, name));
    if (hit.length + miss.length === doneCount) continue;
    add(`${name}_missing`, (values) => values && Number(valueIn(values, name) === undefined));
  }
  if (doneCount < trials.length) add("trial_failed", (values) => Number(values === undefined));
  return series;
}

type Reader = (values: Values | undefined) => number | undefined;

// These run at every look at a growing audit, and loops take a tenth of the time of `flatMap`.
function valuesOf(trials: readonly Trial[], read: Reader): Record<Arm, number[]> {
  const hit: number[] = [];
  const miss: number[] = [];
  for (const { arm, values } of trials) {
    const value = read(values);
    if (value !== undefined) (arm === "hit" ? hit : miss).push(value);
  }
  return { hit, miss };
}

function differencesOf(pairs: readonly Record<Arm, Trial>[], read: Reader): number[] {
  const differences: number[] = [];
  for (const pair of pairs) {
    const hit = read(pair.hit.values);
    const miss = read(pair.miss.values);
    if (hit !== undefined && miss !== undefined) differences.push(hit - miss);
  }
  return differences;
}
