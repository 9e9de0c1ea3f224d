import { type Auc, areaUnderCurve, averagePrecision } from "../stats/auc.ts";
import { type KsResult, kolmogorovSmirnov } from "../stats/kolmogorov-smirnov.ts";
import { median } from "../stats/quantile.ts";
import { tally } from "../stats/tally.ts";
import type { Arm, Comparison, Trial } from "./samples.ts";
import { type Series, seriesOf } from "./series.ts";

export const MIN_TRIALS = 2;

/** Past this share, the trials that are left may not speak for those that failed. */
const MAX_FAILED_SHARE = 0.1;
/** Estimates move as trials are added, so a rerun is sized to settle with room to spare. */
const RERUN_CUSHION = 1.5;

export type Verdict = "leak" | "bounded" | "inconclusive";

export interface Observable extends Auc, KsResult {
  readonly name: string;
  readonly averagePrecision: number;
  readonly hitMedian: number;
  readonly missMedian: number;
  /** It tells the arms apart, at the family-wise level. */
  readonly isLeak: boolean;
}

export interface Judgement {
  readonly verdict: Verdict;
  /** Why it is inconclusive. */
  readonly reasons: readonly string[];
  /** How many trials an arm should settle it, where more would. */
  readonly trialsNeeded?: number;
  readonly margin: number;
  readonly trials: Record<Arm, number>;
  readonly failedTrials: Record<Arm, number>;
  readonly observables: readonly Observable[];
}

export interface Arms {
  readonly comparison: Comparison;
  readonly trials: readonly Trial[];
}

/** Judges comparisons that share one chance, `alpha`, of a false `leak`. Each observable gets an even part. */
export function judgeFamily<Member extends Arms>(
  family: readonly Member[],
  alpha: number,
): [Member, Judgement][] {
  const series = family.map(({ trials }) =>
    seriesOf(trials).filter(({ hit, miss }) => Math.min(hit.length, miss.length) >= MIN_TRIALS),
  );
  // An observable that never varies cannot raise a false alarm, so takes no share.
  const testCount = series
    .flat()
    .filter(({ hit, miss }) => new Set([...hit, ...miss]).size > 1).length;
  const level = alpha / Math.max(1, testCount);
  return family.map((member, index) => {
    const observables = (series[index] ?? []).map((one) => measure(one, level));
    return [member, judge(member, observables, level)];
  });
}

/** `bounded` rests on more than its own figures, and gives way to any doubt. A leak stands. */
export function withDoubts(judgement: Judgement, doubts: readonly string[]): Judgement {
  if (judgement.verdict === "leak" || doubts.length === 0) return judgement;
  return { ...judgement, verdict: "inconclusive", reasons: [...doubts, ...judgement.reasons] };
}

/** The observable whose arms differ most. */
export function mostTelling(observables: readonly Observable[]): Observable | undefined {
  const distance = ({ auc }: Observable): number => Math.abs(auc - 0.5);
  return observables.toSorted(
    (left, right) => Number(right.isLeak) - Number(left.isLeak) || distance(right) - distance(left),
  )[0];
}

function measure({ name, hit, miss }: Series, level: number): Observable {
  const sample = tally(hit, miss);
  const test = kolmogorovSmirnov(sample);
  return {
    name,
    ...areaUnderCurve(sample),
    averagePrecision: averagePrecision(sample),
    ...test,
    hitMedian: median(hit),
    missMedian: median(miss),
    isLeak: test.ksPWithTies <= level,
  };
}

function judge(
  { comparison: { margin }, trials: all }: Arms,
  observables: readonly Observable[],
  level: number,
): Judgement {
  const countBy = (isDone: boolean): Record<Arm, number> => {
    const some = all.filter(({ values }) => (values !== undefined) === isDone);
    const hit = some.filter(({ arm }) => arm === "hit").length;
    return { hit, miss: some.length - hit };
  };
  const facts = { margin, trials: countBy(true), failedTrials: countBy(false), observables };
  if (observables.some(({ isLeak }) => isLeak)) return { verdict: "leak", reasons: [], ...facts };

  const reasons: string[] = [];
  const failedCount = facts.failedTrials.hit + facts.failedTrials.miss;
  const armSize = Math.min(facts.trials.hit, facts.trials.miss);
  if (armSize < MIN_TRIALS || observables.length === 0)
    reasons.push("Too few trials were completed.");
  if (failedCount > MAX_FAILED_SHARE * all.length)
    reasons.push(`${failedCount} of ${all.length} trials failed.`);

  const unsettled = observables.filter(
    ({ aucLow, aucHigh }) => aucLow < 0.5 - margin || aucHigh > 0.5 + margin,
  );
  if (unsettled.length === 0)
    return { verdict: reasons.length > 0 ? "inconclusive" : "bounded", reasons, ...facts };

  const trialsNeeded = Math.ceil(
    RERUN_CUSHION *
      Math.max(armSize, ...unsettled.map((one) => trialsToSettle(one, armSize, margin, level))),
  );
  reasons.push(
    `Not every interval lies within ±${margin} of 0.5. About ${trialsNeeded} trials an arm should settle it.`,
  );
  return { verdict: "inconclusive", reasons, trialsNeeded, ...facts };
}

/**
 * Enough for either ending: the interval fitting the margin if there is no difference, and the test
 * finding it if there is one as large as the margin.
 */
function trialsToSettle(
  { aucLow, aucHigh }: Observable,
  armSize: number,
  margin: number,
  level: number,
): number {
  // With no difference and no ties, an interval is 0.8 / √n wide on each side.
  const halfWidth = Math.max((aucHigh - aucLow) / 2, 0.8 / Math.sqrt(armSize));
  const toBound = armSize * ((2 * halfWidth) / margin) ** 2;
  // For bell-shaped arms, the largest gap between them is about 1.4 times AUC's distance from 0.5.
  const toDetect = -Math.log(level / 2) / (1.4 * margin) ** 2;
  return Math.max(toBound, toDetect);
}
