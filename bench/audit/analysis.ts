import {
  type Arms,
  type Judgement,
  judgeFamily,
  type Observable,
  type Verdict,
  withDoubts,
} from "./judge.ts";
import { isFromServer } from "./observables.ts";
import { DEFAULT_ALPHA } from "./plan.ts";
import { type Comparison, EXPERIMENTS, type Header, type Samples } from "./samples.ts";
import { replicasReached } from "./spread.ts";

/** Chance alone leaves a few replicas out of the victim's varied requests. */
const MIN_REACHED_SHARE = 0.9;

export interface BoundaryResult extends Judgement {
  readonly name: string;
}

export interface ExperimentResult extends Judgement {
  readonly experiment: Comparison["kind"];
  readonly boundary: string;
  readonly sharedTokens?: number;
}

export interface ControlResult {
  /** The victim's own repeat: visibly a hit, not visibly, not required, or not in the samples. */
  readonly status: "passed" | "failed" | "waived" | "absent";
  readonly isHitVisible: boolean;
  readonly observables: readonly Observable[];
}

/** The `--json` output. `verdict` and `observables` repeat those of the worst boundary. */
export interface AuditResult {
  readonly schemaVersion: 1;
  readonly verdict: Verdict;
  readonly observables: readonly Observable[];
  readonly trialsNeeded?: number;
  readonly boundaries: readonly BoundaryResult[];
  readonly control: ControlResult;
  readonly experiments: readonly ExperimentResult[];
  /** For each boundary that the `prefix` experiment settled: null if every length was bounded. */
  readonly shortestDetectablePrefix: readonly { boundary: string; tokens: number | null }[];
  readonly replicasAssumed: number;
  readonly replicasReached?: number;
  readonly familyLevel: number;
  readonly isComplete: boolean;
  readonly throttledRequests: number;
  /** How many trials failed, for each reason. */
  readonly failures: readonly { reason: string; trials: number }[];
  readonly settings: Omit<Header, "format" | "version" | "comparisons">;
}

export function armsOf({ header, trials }: Samples, kind: Comparison["kind"]): Arms[] {
  return header.comparisons.flatMap((comparison, index) =>
    comparison.kind === kind
      ? [{ comparison, trials: trials.filter((trial) => trial.comparison === index) }]
      : [],
  );
}

export function analyse(samples: Samples): AuditResult {
  const { format: _format, version: _version, comparisons, ...settings } = samples.header;
  const { alpha = DEFAULT_ALPHA } = settings;
  const [controlArms, controlJudgement] = judgeFamily(armsOf(samples, "control"), alpha)[0] ?? [];
  const control = controlOf(controlJudgement, settings.expectsPadding);
  const reached =
    settings.replicas > 1
      ? replicasReached(controlArms?.trials ?? [], control.observables, settings.replicas)
      : undefined;
  const doubts = doubtsOf(control, settings.replicas, reached);

  const boundaries = judgeFamily(armsOf(samples, "boundary"), alpha).map(
    ([{ comparison }, judgement]) => ({
      name: comparison.boundary,
      ...withDoubts(judgement, doubts),
    }),
  );
  const experiments = EXPERIMENTS.flatMap((experiment) =>
    judgeFamily(armsOf(samples, experiment), alpha).map(([{ comparison }, judgement]) => ({
      experiment,
      boundary: comparison.boundary,
      sharedTokens: comparison.sharedTokens,
      ...withDoubts(judgement, doubts),
    })),
  );
  const worst = worstOf(boundaries);
  const reasons = samples.trials.flatMap(({ failure }) => failure ?? []);
  return {
    schemaVersion: 1,
    verdict: worst.verdict,
    observables: worst.observables,
    trialsNeeded: worst.trialsNeeded,
    boundaries,
    control,
    experiments,
    shortestDetectablePrefix: shortestPrefixes(experiments),
    replicasAssumed: settings.replicas,
    replicasReached: reached,
    familyLevel: alpha,
    isComplete:
      samples.trials.length >=
      comparisons.reduce((sum, { trialsPerArm }) => sum + 2 * trialsPerArm, 0),
    throttledRequests: samples.trials.reduce((sum, { throttled = 0 }) => sum + throttled, 0),
    failures: [...new Set(reasons)].map((reason) => ({
      reason,
      trials: reasons.filter((other) => other === reason).length,
    })),
    settings,
  };
}

function controlOf(judgement: Judgement | undefined, expectsPadding: boolean): ControlResult {
  const observables = judgement?.observables ?? [];
  // A cache shows as a faster reply or in the server's own numbers, not as just any difference.
  const isHitVisible = observables.some(
    ({ name, auc, isLeak }) =>
      isLeak && (isFromServer(name) || (name.startsWith("time_to") && auc > 0.5)),
  );
  if (expectsPadding) return { status: "waived", isHitVisible, observables };
  if (judgement === undefined) return { status: "absent", isHitVisible, observables };
  return { status: isHitVisible ? "passed" : "failed", isHitVisible, observables };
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
  const rank = ({ verdict }: Judgement): number =>
    ["bounded", "inconclusive", "leak"].indexOf(verdict);
  const distance = ({ observables }: Judgement): number =>
    Math.max(0, ...observables.map(({ auc }) => Math.abs(auc - 0.5)));
  const [worst] = boundaries.toSorted(
    (left, right) => rank(right) - rank(left) || distance(right) - distance(left),
  );
  if (worst === undefined) throw new Error("an audit has at least one boundary");
  return worst;
}

function shortestPrefixes(
  experiments: readonly ExperimentResult[],
): AuditResult["shortestDetectablePrefix"] {
  const rungs = experiments.filter(({ experiment }) => experiment === "prefix");
  return [...new Set(rungs.map(({ boundary }) => boundary))].flatMap((boundary) => {
    const own = rungs.filter((rung) => rung.boundary === boundary);
    const tokens = own.find(({ verdict }) => verdict === "leak")?.sharedTokens ?? null;
    return tokens !== null || own.every(({ verdict }) => verdict === "bounded")
      ? [{ boundary, tokens }]
      : [];
  });
}
