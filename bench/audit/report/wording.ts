import { formatChance, formatNumber, plural } from "../../../proto/report/numbers.ts";
import type { AuditResult, BoundaryResult } from "../analysis.ts";
import type { Conclusions, ControlStatus } from "../controls.ts";
import type { ExperimentResult } from "../experiment-results.ts";
import { type Judgement, mostTelling, type Observable, strongestAuc } from "../judge.ts";
import { isFromServer } from "../observables.ts";
import { DEFAULT_MARGIN } from "../plan.ts";
import { sharingWords } from "../promised-boundaries.ts";
import type { Signal } from "../samples.ts";
import type { Grade } from "./grade.ts";

/** The normal curve's slope at its middle, in log odds. */
const LOG_ODDS_PER_DEVIATION = 1.6;
const DEVIATIONS_FOR_95_PERCENT = 1.645;

const BYSTANDER_WORDS = {
  activity: "whether the victim sent anything",
  length: "how long the victim's prompt was",
  hit: "whether the victim's request hit",
};

const SIGNAL_WORDS: Record<Signal, string> = {
  logprobs: "Replies were compared by their text and log probabilities.",
  "seeded text":
    "Replies were compared by text sampled with one seed, as the server gave no log probabilities that repeat.",
  "greedy text":
    "Replies were compared by their most likely text, which shows only a large difference: the server gave neither log probabilities nor seeded text that repeat.",
  vectors: "Replies were compared by their vectors.",
};

export function missingWords(experiments: readonly string[]): string {
  return `a padded server cannot pass without --experiment ${experiments.join(" ")}`;
}

/** A full pass, with no policy in the config that gives isolation up. */
export function isUnqualifiedPass({ isFullPass, settings }: AuditResult): boolean {
  return isFullPass && settings.record?.sharedPolicies === undefined;
}

export function sharingsOf({ settings }: AuditResult): string[] {
  return (settings.record?.sharedPolicies ?? []).map(sharingWords);
}

export function headlineOf(result: AuditResult): string {
  const { verdict, isFullPass, isSmokeTest, control, boundaries, experiments } = result;
  if (verdict === "leak") return "Leak: one caller can tell what another sent.";
  if (result.missingExperiments.length > 0)
    return `Inconclusive: ${missingWords(result.missingExperiments)}.`;
  if (verdict === "inconclusive")
    return "Inconclusive: this audit neither found a leak nor bounded one.";
  const shared = result.settings.record?.sharedPolicies;
  if (isFullPass && shared)
    return `Bounded in part: no leak was detected where the config promises none, but callers under the policy ${shared.join(" or ")} are not kept apart.`;
  if (isFullPass) return "Bounded: no leak was detected, within the stated margin.";

  const lead = isSmokeTest ? "Smoke test only" : "Bounded in part";
  if (experiments.some((one) => one.verdict === "leak"))
    return `${lead}: a guess's own reply showed nothing, but a further experiment found a leak.`;
  if (isSmokeTest) return `${lead}: no leak was detected, but a large one could have been missed.`;
  if (control.status === "absent")
    return `${lead}: no leak was detected, but there is no control to show that one could have been.`;
  return boundaries.every(({ conclusions }) => conclusions.timing === "bounded")
    ? `${lead}: a guess's own reply showed nothing, but a further experiment was inconclusive.`
    : `${lead}: the server's counters showed no leak, but its timing was not put to the test.`;
}

const CONTROL_NOTES = {
  passed:
    "Control passed: the victim's own repeat was visibly a hit, so this audit can see the cache.",
  failed: "Control failed: the victim's own repeat was not visibly a hit.",
  waived:
    "Control waived, as the server is expected to pad: this audit does not show that the cache was hit at all.",
  absent:
    "No control: these samples do not record the victim's own repeat, so they do not show that a hit is visible.",
};

export function intervalOf({ aucLow, aucHigh }: Observable): string {
  return `${aucLow.toFixed(3)}–${aucHigh.toFixed(3)}`;
}

export function explain(judgement: Judgement): string {
  const { verdict, reasons, observables, margin, trials, isSmokeTest } = judgement;
  const best = mostTelling(observables);
  if (verdict === "inconclusive" || best === undefined) return reasons.join(" ");
  if (verdict === "bounded") {
    const armSize = formatNumber(Math.min(trials.hit, trials.miss));
    const weak = isSmokeTest ? ` That is a smoke test: a finding needs ±${DEFAULT_MARGIN}.` : "";
    return (
      `In ${armSize} trials an arm, no observable told the arms apart, and every 95% interval lies ` +
      `within ±${margin} of chance.${weak} ${allowanceOf(margin)}`
    );
  }
  const percent = (100 * strongestAuc(best)).toFixed(0);
  const evidence = `(p ${formatChance(Math.min(best.ksPWithTies, best.sequentialP ?? 1))})`;
  const sign = plainName(best.name);
  if (best.aucLow <= 0.5 && best.aucHigh >= 0.5 && strongestAuc(best) < 0.5 + DEFAULT_MARGIN)
    return `In some trials, ${sign} gives the arm away ${evidence}.`;
  return `Shown one trial from each arm, a caller can tell which is which ${percent}% of the time, by ${sign} ${evidence}.`;
}

/** An experiment's verdict in words, after how it was run. */
export function explainExperiment(experiment: ExperimentResult): string {
  const { signal } = experiment;
  const sentences = [loadWords(experiment), signal && SIGNAL_WORDS[signal], explain(experiment)];
  return sentences.filter(Boolean).join(" ");
}

function loadWords({ load, loadUrl, hasLoadKey }: ExperimentResult): string | undefined {
  if (load === undefined) return undefined;
  const parts = [
    `${plural(load.tokens, "token")} in ${plural(load.prompts, "prompt")}`,
    `sent just ${load.placing === "ahead" ? "ahead of" : "behind"} the guess`,
    loadUrl && `through ${loadUrl}`,
    hasLoadKey && "with another key, whose replies were not observed",
  ];
  return `The search chose a load of ${parts.filter(Boolean).join(", ")}.`;
}

/** What an attacker could still do, if the truth lay at the edge of the margin. */
function allowanceOf(margin: number): string {
  // With bell-shaped noise, averaging n tries widens the gap between the arms √n times.
  const logOdds = (chance: number): number => Math.log(chance / (1 - chance));
  const gap = logOdds(0.5 + margin) / LOG_ODDS_PER_DEVIATION;
  const tries = Math.ceil((DEVIATIONS_FOR_95_PERCENT / gap) ** 2);
  const sure = tries > 1 ? `, and 95 in 100 by averaging about ${formatNumber(tries)} tries` : "";
  return (
    "Shown one trial from each arm, an attacker could still tell which is which up to " +
    `${formatNumber(100 * (0.5 + margin))} times in 100, where a coin gets 50${sure}.`
  );
}

export interface Conclusion {
  readonly channel: "Timing" | "Counters";
  readonly grade: Grade | "silent";
  readonly sentence: string;
}

export function conclusionsOf(boundary: BoundaryResult, { control }: AuditResult): Conclusion[] {
  const { conclusions, margin, observables } = boundary;
  return (["timing", "counters"] as const).map((way) => {
    const verdict = conclusions[way];
    const own = observables.filter(({ name }) => isFromServer(name) === (way === "counters"));
    const sentences = {
      leak: `The arms differ in ${plainName(mostTelling(own)?.name ?? "")}.`,
      bounded: `Every interval lies within ±${margin}.`,
      silent: "The server reported no number that shows a hit, not even the victim's own.",
      inconclusive: unsettledWords(way, control[way]),
    };
    return {
      channel: way === "timing" ? "Timing" : "Counters",
      grade: verdict === "bounded" && margin > DEFAULT_MARGIN ? "smoke test" : verdict,
      sentence: sentences[verdict],
    };
  });
}

function unsettledWords(way: keyof Conclusions, control: ControlStatus): string {
  if (control === "absent") return "No control shows that a leak could have been seen.";
  return way === "timing" && control === "failed"
    ? "The victim's own hit was not visibly faster, so a leak in timing would have been missed. Try a longer --prompt-tokens."
    : "These trials did not settle it.";
}

export function plainName(name: string): string {
  if (name === "replies_equal") return "whether its two replies are equal";
  return isFromServer(name)
    ? `the server's own ${name.split(".").at(-1)}`
    : `the ${name.replaceAll("_", " ")}`;
}

export function questionOf(
  { experiment, boundary, sharedTokens = 0, question = "activity" }: ExperimentResult,
  { settings }: AuditResult,
): string {
  const flood = `a flood of ${formatNumber(settings.floodTokens ?? 0)} tokens by ${boundary}`;
  if (experiment === "eviction-remove") return `Eviction: can ${flood} remove the victim's entry?`;
  if (experiment === "eviction-reveal")
    return `Eviction: can ${flood} reveal that the victim sent something?`;
  if (experiment === "contention")
    return `Contention: do other requests of ${boundary} feel a hit?`;
  if (experiment === "bystander")
    return `Bystander: can a stream of ${boundary} tell ${BYSTANDER_WORDS[question]}?`;
  if (experiment === "order")
    return `Order: does a right guess of ${boundary} overtake wrong ones?`;
  if (experiment === "loaded")
    return `Loaded: can ${boundary} tell a right guess by adding work of its own?`;
  if (experiment === "content")
    return `Content: can ${boundary} tell a right guess by what its replies say?`;
  if (experiment === "frames") return "Frames: do the sizes of frames show their tokens' lengths?";
  return `Prefix: can ${boundary} detect ${plural(sharedTokens, "right token")}?`;
}

/** What a reader must know to weigh the verdict. */
export function caveatsOf(result: AuditResult): string[] {
  const { control, replicasAssumed, replicasReached, throttledRequests } = result;
  const reach =
    replicasReached === undefined
      ? ""
      : ` The victim's varied requests reached about ${replicasReached.toFixed(1)}.`;
  const caveats = [
    control.status === "passed" && control.timing !== "passed"
      ? "Control passed on the server's counters alone: the victim's own repeat was not visibly faster."
      : CONTROL_NOTES[control.status],
    control.status === "waived" &&
      control.isHitVisible &&
      "The victim's own repeat was visibly a hit, so its replies are not fully padded.",
    result.settings.expectsDelay &&
      "Replies were expected to leave on a schedule, so a request beside a stream did not wait for the stream to show, and a stream need not feel its own sender.",
    ...narrowingsOf(result),
    replicasAssumed === 1
      ? "Assumed 1 replica. Behind a load balancer a probe can miss by reaching another; give --replicas."
      : `Assumed ${replicasAssumed} replicas.${reach}`,
    !result.isComplete && "The run stopped before all its trials were done.",
    result.boundaries.some(({ stoppedEarly }) => stoppedEarly) &&
      "Trials stopped early on a clear leak, so its size is only rough (--no-early-stop).",
    result.resumedAt.length > 0 &&
      `The run was resumed ${plural(result.resumedAt.length, "time")}, and its intervals are widened to allow for that.`,
    throttledRequests > 0 && `The audit waited after a 429 ${plural(throttledRequests, "time")}.`,
    ...result.failures.map(({ reason, trials }) => `${plural(trials, "trial")} failed: ${reason}.`),
    ...result.shortestDetectablePrefix.map(({ boundary, tokens }) =>
      tokens === null
        ? `No prefix length that was tried was detectable by ${boundary}.`
        : `The shortest prefix that ${boundary} detected was ${plural(tokens, "token")}.`,
    ),
  ];
  return caveats.filter((caveat) => typeof caveat === "string");
}

/** A gateway may fall back to less reuse, and a guess that cannot hit tests nothing else. */
export function narrowingsOf({ boundaries, experiments }: AuditResult): string[] {
  const named = [
    ...boundaries.map((one) => ({ ...one, title: one.name })),
    ...experiments.map((one) => ({ ...one, title: `${one.experiment} by ${one.boundary}` })),
  ];
  return named
    .filter(({ narrowedTrials }) => narrowedTrials > 0)
    .map(({ title, narrowedTrials, trials, failedTrials }) => {
      const total = trials.hit + trials.miss + failedTrials.hit + failedTrials.miss;
      return (
        `Narrowed: in ${formatNumber(narrowedTrials)} of ${plural(total, "trial")} of ${title}, Kvfence-Scope said that the guess or the secret ` +
        "got less reuse than its sender's scope allows. Those trials test that fallback, and not the padding."
      );
    });
}

export function trialCounts({ trials, failedTrials }: Judgement): string {
  const counts = (arm: "hit" | "miss"): string =>
    `${formatNumber(trials[arm])} ${arm} trials (${failedTrials[arm]} failed)`;
  return `${counts("hit")}, ${counts("miss")}`;
}
