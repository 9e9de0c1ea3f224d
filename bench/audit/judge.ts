import { type Auc, areaUnderCurve, averagePrecision } from "../stats/auc.ts";
import { type KsResult, kolmogorovSmirnov } from "../stats/kolmogorov-smirnov.ts";
import { median } from "../stats/quantile.ts";
import { sequentialP } from "../stats/sequential.ts";
import { tally } from "../stats/tally.ts";
import { DEFAULT_MARGIN } from "./plan.ts";
import type { Arm, Comparison, Resumption, Trial } from "./samples.ts";
import { MAX_SERIES, type Series, seriesOf } from "./series.ts";

export const MIN_TRIALS = 2;

/** Past this share, the trials that are left may not speak for those that failed. */
const MAX_FAILED_SHARE = 0.1;
/** Estimates move as trials are added, so a rerun is sized to settle with room to spare. */
const RERUN_CUSHION = 1.5;

/** Paired trials get two tests. This much of the chance of a false leak goes to the sequential one. */
const SEQUENTIAL_SHARE = 0.5;
/** The other is valid for one look only, so each look spends this much of what is left for it. */
const LOOK_SHARE = 0.8;

export type Verdict = "leak" | "bounded" | "inconclusive";

export interface Observable extends Auc, KsResult {
  readonly name: string;
  readonly averagePrecision: number;
  readonly hitMedian: number;
  readonly missMedian: number;
  /** For paired trials: how often the hit was the lower of its pair, ties counting half. */
  readonly pairedAuc?: number;
  readonly sequentialP?: number;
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
  /** It is `bounded`, but by too wide a margin to be a finding. */
  readonly isSmokeTest: boolean;
  readonly trials: Record<Arm, number>;
  readonly failedTrials: Record<Arm, number>;
  /** Those in which the victim or the probe was served in a narrower scope than its own. */
  readonly narrowedTrials: number;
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
  resumptions: readonly Resumption[] = [],
): [Member, Judgement][] {
  const series = family.map(({ trials }) =>
    seriesOf(trials).filter(({ hit, miss }) => Math.min(hit.length, miss.length) >= MIN_TRIALS),
  );
  // An observable that never varies cannot raise a false alarm, so takes no share.
  const testCount = series
    .flat()
    .filter(({ hit, miss }) => hit.concat(miss).some((value) => value !== hit[0])).length;
  const level = alpha / Math.max(1, testCount);
  const earlierLeaks = leaksBeforeResuming(family, alpha, resumptions);
  return family.map((member, index) => {
    const observables = (series[index] ?? [])
      .map((one) => measure(one, level, resumptions.length))
      .map((one) => (earlierLeaks[index]?.includes(one.name) ? { ...one, isLeak: true } : one));
    return [member, judge(member, observables, level)];
  });
}

/** The observables that leaked at an earlier look. A later, stricter one must not take that back. */
function leaksBeforeResuming(
  family: readonly Arms[],
  alpha: number,
  resumptions: readonly Resumption[],
): string[][] {
  const latest = resumptions.at(-1);
  if (latest === undefined) return [];
  const then = family.map(({ comparison, trials }) => ({
    comparison,
    trials: trials.filter(({ pair = 0 }) => pair < latest.firstPair),
  }));
  return judgeFamily(then, alpha, resumptions.slice(0, -1)).map(([, { observables }]) =>
    observables.filter(({ isLeak }) => isLeak).map(({ name }) => name),
  );
}

/** Ways in which too many trials did not go as planned. */
export function procedureDoubtsOf(trials: readonly Trial[]): string[] {
  const failedCount = trials.filter(({ values }) => values === undefined).length;
  const apartCount = trials.filter(({ overlapped }) => overlapped === false).length;
  const doubts = [
    failedCount > MAX_FAILED_SHARE * trials.length &&
      `${failedCount} of ${trials.length} trials failed.`,
    apartCount > MAX_FAILED_SHARE * trials.length &&
      `In ${apartCount} of ${trials.length} trials the stream had ended before the request. ` +
        `Keep it talking with --extra-body '{"ignore_eos":true}', or raise --stream-tokens.`,
  ];
  return doubts.filter((doubt) => typeof doubt === "string");
}

/** `bounded` rests on more than its own figures, and gives way to any doubt. A leak stands. */
export function withDoubts(judgement: Judgement, doubts: readonly string[]): Judgement {
  if (judgement.verdict === "leak" || doubts.length === 0) return judgement;
  const reasons = [...doubts, ...judgement.reasons];
  return { ...judgement, verdict: "inconclusive", isSmokeTest: false, reasons };
}

/**
 * Whether more trials could add nothing to a verdict of `leak`. The level is the strictest that the
 * final judgement could use, so a comparison that stops on this is sure to be judged one.
 */
export function isClearLeak(trials: readonly Trial[], alpha: number, familySize: number): boolean {
  const level = (SEQUENTIAL_SHARE * alpha) / (MAX_SERIES * familySize);
  return seriesOf(trials).some(({ differences }) => sequentialP(differences) <= level);
}

export function isWithin(margin: number, observable: Observable): boolean {
  const { aucLow, aucHigh, pairedAuc = 0.5 } = observable;
  // Drift blurs the arms together, but not for an attacker who also compares neighbours.
  return aucLow >= 0.5 - margin && aucHigh <= 0.5 + margin && Math.abs(pairedAuc - 0.5) <= margin;
}

/** The better of an observable's two AUCs, turned to be at least 0.5. */
export function strongestAuc({ auc, pairedAuc = 0.5, isLeak }: Observable): number {
  // Without a leak, the noisier of the two would only add chance.
  return 0.5 + Math.max(Math.abs(auc - 0.5), isLeak ? Math.abs(pairedAuc - 0.5) : 0);
}

/** The observable whose arms differ most. */
export function mostTelling(observables: readonly Observable[]): Observable | undefined {
  return observables.toSorted(
    (left, right) =>
      Number(right.isLeak) - Number(left.isLeak) || strongestAuc(right) - strongestAuc(left),
  )[0];
}

function measure(series: Series, level: number, earlierLooks: number): Observable {
  const { name, hit, miss, differences } = series;
  const sample = tally(hit, miss);
  const pooled = {
    name,
    ...areaUnderCurve(sample, earlierLooks),
    averagePrecision: averagePrecision(sample),
    ...kolmogorovSmirnov(sample),
    hitMedian: median(hit),
    missMedian: median(miss),
  };
  if (differences.length === 0) return { ...pooled, isLeak: pooled.ksPWithTies <= level };

  const signSum = differences.reduce((sum, difference) => sum + Math.sign(difference), 0);
  const paired = {
    pairedAuc: 0.5 - signSum / differences.length / 2,
    sequentialP: sequentialP(differences),
  };
  const pooledShare = (1 - SEQUENTIAL_SHARE) * LOOK_SHARE * (1 - LOOK_SHARE) ** earlierLooks;
  const isLeak =
    paired.sequentialP <= SEQUENTIAL_SHARE * level || pooled.ksPWithTies <= pooledShare * level;
  return { ...pooled, ...paired, isLeak };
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
  const facts = {
    margin,
    isSmokeTest: false,
    trials: countBy(true),
    failedTrials: countBy(false),
    narrowedTrials: all.filter(({ narrowed }) => narrowed).length,
    observables,
  };
  if (observables.some(({ isLeak }) => isLeak)) return { verdict: "leak", reasons: [], ...facts };

  const armSize = Math.min(facts.trials.hit, facts.trials.miss);
  const reasons = procedureDoubtsOf(all);
  if (armSize < MIN_TRIALS || observables.length === 0)
    reasons.unshift("Too few trials were completed.");

  const unsettled = observables.filter((one) => !isWithin(margin, one));
  if (unsettled.length === 0 && reasons.length > 0)
    return { verdict: "inconclusive", reasons, ...facts };
  if (unsettled.length === 0)
    return { verdict: "bounded", reasons, ...facts, isSmokeTest: margin > DEFAULT_MARGIN };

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
