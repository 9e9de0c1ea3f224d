import type { ControlStatus } from "./controls.ts";
import { type Arms, type Judgement, type Observable, withDoubts } from "./judge.ts";
import { isPaddingExperiment, PADDING_EXPERIMENTS, type PaddingExperiment } from "./plan.ts";
import { type Comparison, EXPERIMENTS, type Header } from "./samples.ts";

type Particulars = Omit<Comparison, "kind" | "isControl" | "trialsPerArm" | "margin">;

export interface ExperimentResult extends Judgement, Particulars {
  readonly experiment: Comparison["kind"];
  /** The audit's own verdict is no better than this one. */
  readonly entersVerdict: boolean;
  /** For an experiment that has a control of its own. */
  readonly control?: {
    readonly status: ControlStatus;
    readonly observables: readonly Observable[];
  };
}

interface Context {
  judge(family: readonly Arms[]): [Arms, Judgement][];
  /** Reasons to think that the probe never met a cached secret. */
  readonly cacheDoubts: readonly string[];
  readonly expectsPadding: boolean;
  readonly expectsDelay?: boolean;
}

const CONTROL_DOUBTS: Partial<Record<Comparison["kind"], string>> = {
  bystander:
    "A stream did not feel even its own sender's request, so this could not have seen another's. Try a longer --prompt-tokens.",
  order:
    "Even the victim's own repeat overtook nothing: the scheduler ignores the cache, or no queue formed. Try a larger --queue-depth.",
  frames:
    "Even without their padding, frames did not follow their tokens' lengths, or the tokens were all equally long.",
};

export function experimentResultsOf(arms: readonly Arms[], context: Context): ExperimentResult[] {
  return EXPERIMENTS.flatMap((experiment) => {
    const own = arms.filter(({ comparison }) => comparison.kind === experiment);
    const [, controlJudgement] =
      context.judge(own.filter(({ comparison }) => comparison.isControl))[0] ?? [];
    // Padding hides times, and no sizes.
    const isPadded = context.expectsPadding && experiment !== "frames";
    // A stream on a fixed schedule does not feel its own sender either.
    const isWaived = isPadded || (context.expectsDelay === true && experiment === "bystander");
    const control = controlJudgement && {
      status: statusOf(controlJudgement, isWaived),
      observables: controlJudgement.observables,
    };
    const ownDoubts = (control?.status === "failed" && CONTROL_DOUBTS[experiment]) || [];

    const family = own.filter(({ comparison }) => !comparison.isControl);
    return context.judge(family).map(([{ comparison }, judgement]) => {
      const { boundary, sharedTokens, question, load, loadUrl, hasLoadKey, signal } = comparison;
      const needsHit = experiment !== "frames" && (question ?? "hit") === "hit";
      const doubts = [ownDoubts, needsHit ? context.cacheDoubts : []].flat();
      return {
        experiment,
        boundary,
        sharedTokens,
        question,
        load,
        loadUrl,
        hasLoadKey,
        signal,
        entersVerdict: context.expectsPadding && isPaddingExperiment(experiment),
        ...withDoubts(judgement, doubts),
        control,
      };
    });
  });
}

/** What a padded server cannot pass without, and these samples lack for some boundary. */
export function missingExperimentsOf({ expectsPadding, comparisons }: Header): PaddingExperiment[] {
  const boundariesOf = (wanted: Comparison["kind"]): string[] =>
    comparisons.filter(({ kind }) => kind === wanted).map(({ boundary }) => boundary);
  const isMissing = (experiment: PaddingExperiment): boolean =>
    boundariesOf("boundary").some((name) => !boundariesOf(experiment).includes(name));
  return expectsPadding ? PADDING_EXPERIMENTS.filter(isMissing) : [];
}

function statusOf({ verdict }: Judgement, isWaived: boolean): ControlStatus {
  if (verdict === "leak") return "passed";
  return isWaived ? "waived" : "failed";
}

/** For each boundary that the `prefix` experiment settled: null if every length was bounded. */
export function shortestPrefixes(
  experiments: readonly ExperimentResult[],
): { boundary: string; tokens: number | null }[] {
  const rungs = experiments.filter(({ experiment }) => experiment === "prefix");
  return [...new Set(rungs.map(({ boundary }) => boundary))].flatMap((boundary) => {
    const own = rungs.filter((rung) => rung.boundary === boundary);
    const tokens = own.find(({ verdict }) => verdict === "leak")?.sharedTokens ?? null;
    return tokens !== null || own.every(({ verdict }) => verdict === "bounded")
      ? [{ boundary, tokens }]
      : [];
  });
}
