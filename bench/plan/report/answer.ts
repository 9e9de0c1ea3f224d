import { formatNumber, plural } from "../../../proto/report/numbers.ts";
import type { ChoiceName } from "../choices.ts";
import type { Figures } from "../figures.ts";
import type { ChoicePlan, Plan } from "../plan.ts";
import { type Range, rangeOf } from "../sensitivity.ts";
import type { Subject } from "./subject.ts";

export const CHOICE_TITLES: Readonly<Record<ChoiceName, string>> = {
  shared: "One shared cache",
  salt: "A salt alone",
  marker: "A stock engine with the marker",
  plugin: "vLLM with the plugin",
  dedicated: "Replicas for each tenant",
  lanes: "The built-in worker with lanes",
  pacedLanes: "Any other engine with lanes",
};

const UNANSWERED = "This log cannot show what isolation costs.";

/** What a report opens with. */
export interface Answer {
  readonly headline: string;
  readonly sentences: readonly string[];
  /** Missing inputs that could change it greatly. */
  readonly warnings: readonly string[];
}

export function answerOf(subject: Subject): Answer {
  const { plan } = subject;
  const named = (wanted: string | null): ChoicePlan | undefined =>
    plan.choices.find(({ name }) => name === wanted);
  const shared = named("shared");
  if (shared === undefined) throw new Error("every plan prices one shared cache");
  const best = named(plan.recommended);
  const words = best ? isolating(plan, best, shared, named("salt")) : bounding(plan, shared);
  const warnings = warningsOf(subject);
  if (!best || !subject.traffic.hidesSharing) return { ...words, warnings };
  return {
    headline: UNANSWERED,
    sentences: [`As it stands, its traffic needs ${needOf(best)}.`],
    warnings,
  };
}

function isolating(
  plan: Plan,
  best: ChoicePlan,
  shared: Figures,
  salt: ChoicePlan | undefined,
): Omit<Answer, "warnings"> {
  const sentences = [
    `${CHOICE_TITLES[best.name]} (${best.design}) is the cheapest way, and needs ${needOf(best)}.`,
    `${CHOICE_TITLES.shared} needs ${comparisonOf(shared, best)}.`,
    salt && salt !== best && `${CHOICE_TITLES.salt} needs ${comparisonOf(salt, best)}.`,
    rangeSentenceOf(plan),
  ];
  return {
    headline: `Isolating ${plan.scope}s costs ${extraOf(best, shared)}.`,
    sentences: sentences.filter((text) => typeof text === "string"),
  };
}

/** With no identities, isolation lies somewhere between one cache for all and none. */
function bounding(plan: Plan, shared: Figures): Omit<Answer, "warnings"> {
  if (shared.blockHitRatio === 0) {
    return {
      headline: UNANSWERED,
      sentences: [
        "Nothing in it hits even one shared cache, and it does not say who sent each request.",
        `With no hits, its traffic needs ${needOf(shared)}.`,
      ],
    };
  }
  const none = plan.designs.find(({ name }) => name === "none") ?? shared;
  return {
    headline: `At worst, isolation costs ${extraOf(none, shared)}.`,
    sentences: [
      "The log does not say who sent each request, so this is the cost of losing every hit.",
      `One shared cache needs ${needOf(shared)}. With no cache, it takes ${needOf(none)}.`,
    ],
  };
}

function extraOf(own: Figures, shared: Figures): string {
  if (own.gpus === null || shared.gpus === null) {
    const hours = own.replicaHours - shared.replicaHours;
    return hours > 0 ? `${formatNumber(hours)} extra replica-hours of prefill` : "no extra prefill";
  }
  const extra = own.gpus - shared.gpus;
  const cost = extra > 0 ? plural(extra, "extra GPU") : "no extra GPUs";
  return `${cost}, in a fleet of ${formatNumber(own.gpus)}`;
}

function needOf({ gpus, replicasAtPeak, monthlyCost, replicaHours }: Figures): string {
  if (gpus === null || replicasAtPeak === null)
    return `${formatNumber(replicaHours)} replica-hours of prefill`;
  const replicas = gpus === replicasAtPeak ? "" : ` in ${plural(replicasAtPeak, "replica")}`;
  const cost = monthlyCost === null ? "" : `, at ${formatNumber(monthlyCost)} a month`;
  return `${plural(gpus, "GPU")}${replicas}${cost}`;
}

/** Completes "A salt alone needs …". */
function comparisonOf(other: Figures, best: Figures): string {
  const gpus = (other.gpus ?? 0) - (best.gpus ?? 0);
  if (gpus !== 0) {
    const money = Math.abs((other.monthlyCost ?? 0) - (best.monthlyCost ?? 0));
    const [count, amount] = gpus > 0 ? ["more GPU", "more"] : ["fewer GPU", "less"];
    const cost = money > 0 ? `, and costs ${formatNumber(money)} a month ${amount}` : "";
    return plural(Math.abs(gpus), count) + cost;
  }
  const percent = Math.round(100 * (other.prefillTokens / (best.prefillTokens || 1) - 1));
  const prefill =
    percent === 0
      ? "about as much prefill"
      : `${formatNumber(Math.abs(percent))}% ${percent > 0 ? "more" : "less"} prefill`;
  return best.gpus === null ? prefill : `the same fleet, and ${prefill}`;
}

function rangeSentenceOf({ sensitivities }: Plan): string | undefined {
  if (sensitivities.length === 0) return undefined;
  const gpus = formatRange(rangeOf(sensitivities.flatMap((one) => one.gpus)));
  const extra = formatRange(rangeOf(sensitivities.flatMap((one) => one.extraGpus)));
  return `If one of the uncertain inputs is off, expect ${gpus} GPUs, of which isolation costs ${extra}.`;
}

export function formatRange([low, high]: Range): string {
  return low === high ? formatNumber(low) : `${formatNumber(low)} to ${formatNumber(high)}`;
}

function warningsOf({ plan, traffic, hardware }: Subject): string[] {
  const hasPeak = plan.peakRequestsPerSecond !== null;
  const remedy =
    hardware.kvRoomBytes === undefined
      ? "Give --gpu-memory-gib, --weights-gib and --model-config."
      : "Sizing it needs a rate of requests.";
  const warnings = [
    ...traffic.warnings,
    plan.isCacheUnlimited &&
      `The cache is assumed unlimited, so a real fleet may need far more. ${remedy}`,
    !hasPeak && "Give --requests-per-second for a count of GPUs.",
    ...hardware.warnings,
    !plan.sizedFor.includes("decode") &&
      `Sized for ${plan.sizedFor.length === 1 ? "prefill only" : "prefill and memory only"}. To count decoding, give ${hardware.decode ? "--output-tokens" : "--decode-tps and a reply's length"}.`,
    hasPeak && hardware.gpuPrice === undefined && "Give --gpu-price for the cost a month.",
  ];
  return warnings.filter((text) => typeof text === "string");
}
