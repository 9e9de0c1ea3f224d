import { formatChance, formatNumber, plural } from "../report/numbers.ts";
import type { AuditResult, ExperimentResult } from "./analysis.ts";
import { type Judgement, mostTelling, type Observable, type Verdict } from "./judge.ts";
import { isFromServer } from "./observables.ts";

/** The sentences that the terminal summary and the page share. */
export const HEADLINES: Record<Verdict, string> = {
  leak: "Leak: one caller can tell what another sent.",
  bounded: "Bounded: no leak was detected, within the stated margin.",
  inconclusive: "Inconclusive: this audit neither found a leak nor bounded one.",
};

const CONTROL_NOTES = {
  passed:
    "Control passed: the victim's own repeat was visibly a hit, so this audit can see the cache.",
  failed: "Control failed: the victim's own repeat was not visibly a hit.",
  waived:
    "Control waived by --expect-padded: this audit does not show that the cache was hit at all.",
  absent:
    "No control: these samples do not record the victim's own repeat, so they do not show that a hit is visible.",
};

export function intervalOf({ aucLow, aucHigh }: Observable): string {
  return `${aucLow.toFixed(3)}–${aucHigh.toFixed(3)}`;
}

export function explain({ verdict, reasons, observables, margin, trials }: Judgement): string {
  const best = mostTelling(observables);
  if (verdict === "inconclusive" || best === undefined) return reasons.join(" ");
  if (verdict === "bounded") {
    const armSize = formatNumber(Math.min(trials.hit, trials.miss));
    return (
      `In ${armSize} trials an arm, no observable told the arms apart, and every 95% interval lies ` +
      `within ±${margin} of chance. A smaller leak is not ruled out.`
    );
  }
  const percent = (100 * Math.max(best.auc, 1 - best.auc)).toFixed(0);
  const evidence = `(p ${formatChance(best.ksPWithTies)})`;
  const sign = plainName(best.name);
  if (best.aucLow <= 0.5 && best.aucHigh >= 0.5)
    return `In some trials, ${sign} gives the arm away ${evidence}.`;
  return `Shown one trial from each arm, a caller can pick the hit ${percent}% of the time, by ${sign} ${evidence}.`;
}

function plainName(name: string): string {
  return isFromServer(name)
    ? `the server's own ${name.split(".").at(-1)}`
    : `the ${name.replaceAll("_", " ")}`;
}

export function questionOf(
  { experiment, boundary, sharedTokens = 0 }: ExperimentResult,
  { settings }: AuditResult,
): string {
  const flood = `a flood of ${formatNumber(settings.floodTokens ?? 0)} tokens by ${boundary}`;
  if (experiment === "eviction-remove") return `Eviction: can ${flood} remove the victim's entry?`;
  if (experiment === "eviction-reveal")
    return `Eviction: can ${flood} reveal that the victim sent something?`;
  if (experiment === "contention")
    return `Contention: do other requests of ${boundary} feel a hit?`;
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
    CONTROL_NOTES[control.status],
    control.status === "waived" &&
      control.isHitVisible &&
      "The victim's own repeat was visibly a hit, so its replies are not fully padded.",
    replicasAssumed === 1
      ? "Assumed 1 replica. Behind a load balancer a probe can miss by reaching another; give --replicas."
      : `Assumed ${replicasAssumed} replicas.${reach}`,
    !result.isComplete && "The run stopped before all its trials were done.",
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

export function trialCounts({ trials, failedTrials }: Judgement): string {
  const counts = (arm: "hit" | "miss"): string =>
    `${formatNumber(trials[arm])} ${arm} trials (${failedTrials[arm]} failed)`;
  return `${counts("hit")}, ${counts("miss")}`;
}
