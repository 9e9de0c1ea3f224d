import { type Conclusions, type ControlResult, conclusionsOf, controlOf } from "./controls.ts";
import {
  type ExperimentResult,
  experimentResultsOf,
  missingExperimentsOf,
  shortestPrefixes,
} from "./experiment-results.ts";
import {
  type Arms,
  type Judgement,
  judgeFamily,
  type Observable,
  procedureDoubtsOf,
  type Verdict,
  withDoubts,
} from "./judge.ts";
import { alphaOf, DEFAULT_ALPHA, type PaddingExperiment } from "./plan.ts";
import type { Comparison, Ending, Header, Samples } from "./samples.ts";
import { isSettled, trialsByComparison } from "./schedule.ts";
import { replicasReached } from "./spread.ts";
import { untestedOf } from "./untested.ts";

/** Chance alone leaves a few replicas out of the victim's varied requests. */
const MIN_REACHED_SHARE = 0.9;

export interface BoundaryResult extends Judgement {
  readonly name: string;
  readonly conclusions: Conclusions;
  /** It ended on a clear leak, with fewer trials than were planned. */
  readonly stoppedEarly: boolean;
}

/** From the best to the worst. */
const VERDICTS = ["bounded", "inconclusive", "leak"] as const;

/** The `--json` output. `observables` repeats those of the worst boundary. */
export interface AuditResult {
  readonly schemaVersion: 1;
  /** The worst of the boundaries', and of the experiments that padding requires. */
  readonly verdict: Verdict;
  /** `bounded`, but some of those only by too wide a margin to be a finding. */
  readonly isSmokeTest: boolean;
  /** Every boundary is `bounded` within ±0.10, its timing too, and every experiment is `bounded`. */
  readonly isFullPass: boolean;
  readonly observables: readonly Observable[];
  readonly trialsNeeded?: number;
  readonly boundaries: readonly BoundaryResult[];
  readonly control: ControlResult;
  readonly experiments: readonly ExperimentResult[];
  /** Those that padding requires, and that were not run. */
  readonly missingExperiments: readonly PaddingExperiment[];
  readonly shortestDetectablePrefix: ReturnType<typeof shortestPrefixes>;
  readonly replicasAssumed: number;
  readonly replicasReached?: number;
  readonly familyLevel: number;
  readonly isComplete: boolean;
  readonly throttledRequests: number;
  /** How many trials failed, for each reason. */
  readonly failures: readonly { reason: string; trials: number }[];
  readonly resumedAt: readonly string[];
  /** For each run. */
  readonly load: readonly Ending[];
  readonly untested: readonly string[];
  readonly settings: Omit<Header, "format" | "version" | "comparisons">;
}

export function armsOf(samples: Samples, kind?: Comparison["kind"]): Arms[] {
  const groups = trialsByComparison(samples);
  return samples.header.comparisons
    .map((comparison, index) => ({ comparison, trials: groups[index] ?? [] }))
    .filter(({ comparison }) => comparison.kind === (kind ?? comparison.kind));
}

export function analyse(samples: Samples): AuditResult {
  const { header, resumptions = [], endings = [] } = samples;
  const { format: _format, version: _version, comparisons: _comparisons, ...settings } = header;
  const { alpha = DEFAULT_ALPHA, expectsPadding, expectsDelay, replicas } = settings;
  const judge = (family: readonly Arms[]): [Arms, Judgement][] =>
    judgeFamily(family, alphaOf(header, family[0]?.comparison.kind ?? "boundary"), resumptions);
  const isShort = ({ comparison, trials }: Arms): boolean =>
    trials.length < 2 * comparison.trialsPerArm;
  const hasStopped = (arms: Arms): boolean =>
    isShort(arms) && isSettled(samples, arms.comparison, arms.trials);

  // No accusation rests on the control, so resuming does not make it stricter.
  const [controlArms, controlJudgement] = judgeFamily(armsOf(samples, "control"), alpha)[0] ?? [];
  const control = controlOf(controlJudgement, header);
  const reached =
    replicas > 1
      ? replicasReached(controlArms?.trials ?? [], control.observables, replicas)
      : undefined;
  const doubts = doubtsOf(control, replicas, reached);

  const boundaries = judge(armsOf(samples, "boundary")).map(([arms, judgement]) => {
    const hasDoubts = doubts.length + procedureDoubtsOf(arms.trials).length > 0;
    return {
      name: arms.comparison.boundary,
      ...withDoubts(judgement, doubts),
      conclusions: conclusionsOf(judgement, control, hasDoubts),
      stoppedEarly: hasStopped(arms),
    };
  });
  const experiments = experimentResultsOf(armsOf(samples), {
    judge,
    cacheDoubts: doubts,
    expectsPadding,
    expectsDelay,
  });
  const missingExperiments = missingExperimentsOf(header);
  const deciding = [...boundaries, ...experiments.filter(({ entersVerdict }) => entersVerdict)];
  const verdicts = deciding.map((one) => one.verdict);
  if (missingExperiments.length > 0) verdicts.push("inconclusive");
  const verdict = VERDICTS.findLast((one) => verdicts.includes(one)) ?? "inconclusive";
  const isSmokeTest = verdict === "bounded" && deciding.some((one) => one.isSmokeTest);
  const trialsNeeded = Math.max(0, ...deciding.map((one) => one.trialsNeeded ?? 0));
  const reasons = samples.trials.flatMap(({ failure }) => failure ?? []);
  return {
    schemaVersion: 1,
    verdict,
    isSmokeTest,
    isFullPass:
      verdict === "bounded" &&
      !isSmokeTest &&
      boundaries.every(({ conclusions }) => conclusions.timing === "bounded") &&
      experiments.every((one) => one.verdict === "bounded"),
    observables: worstOf(boundaries).observables,
    trialsNeeded: verdict === "inconclusive" && trialsNeeded > 0 ? trialsNeeded : undefined,
    boundaries,
    control,
    experiments,
    missingExperiments,
    shortestDetectablePrefix: shortestPrefixes(experiments),
    replicasAssumed: replicas,
    replicasReached: reached,
    familyLevel: alpha,
    isComplete: armsOf(samples).every((arms) => !isShort(arms) || hasStopped(arms)),
    throttledRequests: samples.trials.reduce((sum, { throttled = 0 }) => sum + throttled, 0),
    failures: [...new Set(reasons)].map((reason) => ({
      reason,
      trials: reasons.filter((other) => other === reason).length,
    })),
    resumedAt: resumptions.map(({ at }) => at),
    load: endings,
    untested: untestedOf(header),
    settings,
  };
}

/** Reasons why seeing no difference would not mean that there is none. */
function doubtsOf(
  { status }: ControlResult,
  replicas: number,
  reached: number | undefined,
): string[] {
  const doubts: string[] = [];
  if (status === "failed") {
    doubts.push(
      "The victim's own repeat was not visibly a hit, so this audit could not have seen a leak. " +
        "Try a longer --prompt-tokens, or --expect-padded if the server pads.",
    );
  }
  if (replicas > 1 && (reached ?? 0) < MIN_REACHED_SHARE * replicas) {
    const seen =
      reached === undefined
        ? "could not be shown to reach all"
        : `reached about ${Math.max(1, Math.round(reached))} of`;
    doubts.push(
      `Varied requests ${seen} the ${replicas} replicas, so a probe may never have met the victim's. ` +
        "Audit one replica directly.",
    );
  }
  return doubts;
}

function worstOf(boundaries: readonly BoundaryResult[]): BoundaryResult {
  const rank = ({ verdict }: Judgement): number => VERDICTS.indexOf(verdict);
  const distance = ({ observables }: Judgement): number =>
    Math.max(0, ...observables.map(({ auc }) => Math.abs(auc - 0.5)));
  const [worst] = boundaries.toSorted(
    (left, right) => rank(right) - rank(left) || distance(right) - distance(left),
  );
  if (worst === undefined) throw new Error("an audit has at least one boundary");
  return worst;
}
